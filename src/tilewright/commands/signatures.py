"""Holding a command's Python arguments to its annotations, so that a wrong type is named before any work starts."""

import inspect
import reprlib
from collections.abc import Callable
from functools import wraps
from types import UnionType
from typing import Any, ParamSpec, TypeVar, Union, get_args, get_origin, get_type_hints

from tilewright.errors import UserError

P = ParamSpec("P")
R = TypeVar("R")

_WORDS = {
    "bool": "True or False",
    "int": "a whole number",
    "float": "a number",
    "str": "text",
    "PathLike": "a path",
    "Callable": "a function",
    "NoneType": "None",
    **dict.fromkeys(("ndarray", "generic"), "an array"),
    **dict.fromkeys(("tuple", "Iterable", "Sequence"), "a list"),
}


def checked(command: Callable[P, R]) -> Callable[P, R]:
    """Raise a UserError for an argument that its annotation does not allow."""

    @wraps(command)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        annotations, bound = get_type_hints(command), inspect.signature(command).bind(*args, **kwargs)
        bound.arguments.update({name: _fitted(name, x, annotations[name]) for name, x in bound.arguments.items()})
        return command(*bound.args, **bound.kwargs)

    return call


def _fitted(name: str, value: Any, annotation: object) -> object:
    """NumPy's numbers become Python's, which timers and JSON need."""
    if _allows(annotation, value):
        return value
    if getattr(value, "shape", None) == () and _allows(annotation, value.item()):
        return value.item()
    *others, last = dict.fromkeys(map(_in_words, _alternatives(annotation)))
    wanted = f"{', '.join(others)} or {last}" if others else last
    raise UserError(f"{name} cannot be {reprlib.repr(value)} ({type(value).__name__}). Give {wanted}.")


def _alternatives(annotation: object) -> tuple[object, ...]:
    if meaning := getattr(annotation, "__value__", None):  # a `type` alias, as NDArray is from NumPy 2.5 on
        return _alternatives(meaning)
    if get_origin(annotation) in (Union, UnionType):
        return tuple(each for member in get_args(annotation) for each in _alternatives(member))
    return (annotation,)


def _allows(annotation: object, value: object) -> bool:
    return any(_is_a(each, value) for each in _alternatives(annotation))


def _is_a(annotation: Any, value: object) -> bool:
    if annotation is Any:
        return True
    if annotation is bool:
        return isinstance(value, int) and value in (0, 1)
    if annotation in (int, float):
        return isinstance(value, int | annotation) and not isinstance(value, bool)
    if not isinstance(value, get_origin(annotation) or annotation):
        return False
    items = get_args(annotation)
    return not (items and isinstance(value, list | tuple)) or all(_allows(items[0], item) for item in value)


def _in_words(annotation: Any) -> str:
    kind = get_origin(annotation) or annotation
    return _WORDS.get(kind.__name__, f"a {kind.__name__}")
