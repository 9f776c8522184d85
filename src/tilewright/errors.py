"""The errors that users are meant to read."""


class UserError(Exception):
    """A mistake in what the user gave us. The message states the rule, the value and the fix."""


class DoesNotFit(UserError):
    """A mapping, or every mapping of a layer, needs more room than a memory has."""


def install_line(extra: str) -> str:
    """The fix for a missing extra. pip adds it to the installed package, wherever that came from."""
    return f'Run: pip install "tilewright[{extra}]"'
