"""The errors that users are meant to read."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike


class UserError(Exception):
    """A mistake in what the user gave us. The message states the rule, the value and the fix."""


class DoesNotFit(UserError):
    """A mapping, or every mapping of a layer, needs more room than a memory has."""


def install_line(extra: str) -> str:
    """The fix for a missing extra. pip adds it to the installed package, wherever that came from."""
    return f'Run: pip install "tilewright[{extra}]"'


@contextmanager
def located(place: str | PathLike[str]) -> Iterator[None]:
    """Put the file, or the place in it, before the message of a UserError."""
    try:
        yield
    except UserError as error:
        raise type(error)(f"{place}: {error}") from error


def suggestion(word: object, known: Iterable[str]) -> str:
    """The sentence that follows a name that we do not know."""
    names = {name.lower(): name for name in known}
    if close := difflib.get_close_matches(str(word).lower(), names, n=1):
        return f"Did you mean {names[close[0]]}?"
    shown = list(names.values())
    return f"Choose from {', '.join(shown[:24])}{' and others' * (len(shown) > 24)}." if shown else "Remove it."
