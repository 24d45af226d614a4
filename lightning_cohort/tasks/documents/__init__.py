"""The game of SplitQATask, in which agents hold documents. A method of your own may use these."""

from lightning_cohort.tasks.documents.game import DocumentGame
from lightning_cohort.tasks.documents.layouts import Document
from lightning_cohort.tasks.documents.sentences import Sentence, Source, sentences_in

__all__ = ["Document", "DocumentGame", "Sentence", "Source", "sentences_in"]
