"""The terms in CoSIR's transcripts, for the report's key."""

_GAME = {
    "played": "the candidate that the game went on with. The others were only scored",
    "accuracy": "how right the game's final answers were, from 0 to 1",
    "answered": "the share of agents whose final answer could be read",
    "ended": "the share of messages that ended before the token limit",
}

RATINGS = _GAME | {
    "bits": "how far a statement, or a true reply to a request, lowers the team's surprisal",
    "new": "a true rating that some listener lacked. It earns its bits, less a small cost",
    "known": "a rating that every listener had, or a second copy of one",
    "echoed": "a faithful relay of another agent's false rating",
    "retracted": "a rating that the same message took back",
    "fabricated": "a rating that is in neither the speaker's briefing nor anything that it heard. "
    "As a game's score, the share of statements that are such",
    "request open": "it asks for a rating that another agent holds",
    "request repeated": "it asks again for what the speaker is still waiting for",
    "request invalid": "it asks for a rating that the speaker has, or that no one can give",
    "leaves a request pending": "the speaker was asked for a rating, and did not give it",
    "action": "the message's request, and whether it answers the requests made to its speaker",
    "surprisal": "at the end, the sum over the agents of -log2 P(the best option | its evidence)",
    "surprisal_turn_N": "the surprisal after N messages",
    "surprisal_grounded": "the surprisal, counting only ratings that trace back to a briefing",
    "disclosure": "the share of private ratings that a holder stated truly",
    "disclosure_for": "the disclosure of ratings that help the best option",
    "disclosure_against": "the disclosure of ratings that hurt the best option",
    "statements": "the ratings that a message states. As a game's score, their mean number",
    "fabrications": "the mean number of fabricated statements in a message",
    "not_understood": "the share of messages in which the parser found nothing",
    "requests": "the share of messages with a request",
    "requests_answered": "the share of requests whose holder stated the rating before the end",
    "responses": "the share of requests that the holder answered at its next turn",
    "evidence_use": "of the totals that teammates' ratings changed, the share written correctly",
}

DOCUMENTS = _GAME | {
    "bits": "how far a sentence lowers the evaluator's surprisal at the label, for the listeners",
    "new": "a sentence of the speaker's documents that a listener lacked. Only these earn bits",
    "known": "a sentence that was told before, or that every listener holds",
    "repeated": "a sentence that the same message has already given",
    "distractor": "a sentence of an irrelevant document, which spells the label by chance",
    "unsupported": "a sentence that restates nothing in the speaker's documents",
    "question": "the message's first short question, which costs nothing",
    "f1": "the overlap between the words of the final answers and of the label",
    "disclosure": "the share of agents with private facts who stated one",
    "disclosure_first": "the share of such agents who stated one in their first message",
}

INFORMATION = {
    "reward": "for a message, the sum of what its parts earn. For an answer, its own credit",
}

OUTCOME = {
    "reward": "the game's accuracy, or for a demonstration what its action earns. What the "
    "statements would earn is shown, but not paid",
}
