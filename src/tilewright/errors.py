"""The errors and the notes that users are meant to read."""

import difflib
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from os import PathLike


class UserError(Exception):
    """A mistake in what the user gave us. The message states the rule, the value and the fix."""


class DoesNotFit(UserError):
    """A mapping, or every mapping of a layer, needs more room than a memory has."""


_NOTES: ContextVar[list[str] | None] = ContextVar("notes", default=None)


def note(text: str) -> None:
    """State an assumption. It is a warning, unless the caller collects notes for its result."""
    if (notes := _NOTES.get()) is None:
        warnings.warn(text, stacklevel=2)
    elif text not in notes:
        notes.append(text)


@contextmanager
def collected_notes() -> Iterator[list[str]]:
    notes: list[str] = []
    token = _NOTES.set(notes)
    try:
        yield notes
    finally:
        _NOTES.reset(token)


def listing(names: Iterable[object], most: int = 4) -> str:
    """`a, b and c`, or the first few and a count."""
    shown = list(dict.fromkeys(map(str, names)))
    if len(shown) > most + 1:
        shown[most:] = [f"{len(shown) - most:,} others"]
    return " and ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))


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
