"""What a policy is told when its call fails."""


class ToolFailed(Exception):
    """A failure whose text is shown to the policy as it is."""


def describe_failure(error: BaseException) -> str:
    kind = type(error).__name__
    try:
        text = str(error)
    except Exception:  # As for a KeyError whose key is an integer of 5,000 digits
        return kind
    return text if isinstance(error, ToolFailed) else f"{kind}: {text}"
