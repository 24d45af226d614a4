"""Reward functions, written as TRL takes them."""


def has_the_length(completions, words, **kwargs):
    """1 for a reply with as many words as the column `words` asks for, and less the further off."""
    counts = [len(completion[-1]["content"].split()) for completion in completions]
    return [min(n, wanted) / max(n, wanted) for n, wanted in zip(counts, words, strict=True)]
