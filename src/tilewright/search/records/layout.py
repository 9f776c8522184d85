"""NumPy records from annotated classes, and writing into them."""

import inspect
import mmap
from collections.abc import Sequence
from functools import cache
from typing import Annotated, Any, cast, get_args, get_origin

import numpy as np

_PLAIN: dict[type, np.dtype[Any]] = {int: np.dtype(np.int64), float: np.dtype(np.float64), bool: np.dtype(np.bool_)}


@cache
def dtype(kind: Any) -> np.dtype[Any]:
    """The NumPy type that an annotation describes."""
    if get_origin(kind) is Annotated:
        inner, detail = get_args(kind)
        if not isinstance(detail, int):
            return cast(np.dtype[Any], np.dtype(detail))
        item = dtype(get_args(inner)[0])
        return np.dtype((item.base, (detail, *item.shape)))
    if kind in _PLAIN:
        return _PLAIN[kind]
    fields = {name: hint for base in reversed(kind.__mro__) for name, hint in _own_fields(base).items()}
    return np.dtype([(name, dtype(hint)) for name, hint in fields.items()], align=True)


def zeros(kind: type, count: int) -> Any:
    return np.zeros(count, dtype(kind))


def reserved(kind: type, count: int) -> Any:
    """Zeros of which few may ever be touched. NumPy would ask for huge pages, and each takes long to clear."""
    return np.frombuffer(mmap.mmap(-1, count * dtype(kind).itemsize, access=mmap.ACCESS_COPY), dtype(kind))


def _own_fields(kind: type) -> dict[str, Any]:
    return {} if kind in (object, tuple) else inspect.get_annotations(kind)


def assign(record: Any, **values: object) -> None:
    for name, value in values.items():
        record[name] = value


def fill(array: Any, values: Sequence[object]) -> None:
    if values:
        array[: len(values)] = values


def columns(array: Any, **columns: Sequence[object]) -> None:
    for name, values in columns.items():
        fill(array[name], values)
