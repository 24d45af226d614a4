"""Silence the libraries' informational logging."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from transformers.utils import logging as transformers_logging

from lightning_cohort.core.screens import is_terminal


@contextmanager
def quiet() -> Iterator[None]:
    """Hide the libraries' notices and tips. Their warnings about the user's own choices stay."""
    with ExitStack() as on_exit, warnings.catch_warnings():
        for logger in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric")):
            on_exit.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.WARNING)
        on_exit.callback(transformers_logging.set_verbosity, transformers_logging.get_verbosity())
        transformers_logging.set_verbosity_error()
        if transformers_logging.is_progress_bar_enabled() and not is_terminal():
            on_exit.callback(transformers_logging.enable_progress_bar)
            transformers_logging.disable_progress_bar()  # In a log, a bar is a screenful of lines.
        warnings.filterwarnings("ignore", category=FutureWarning, module="lightning")
        warnings.filterwarnings("ignore", message="fan_in_fan_out is set")  # PEFT corrects it.
        warnings.filterwarnings("ignore", message="Found an incompatible version of torchao")
        yield
