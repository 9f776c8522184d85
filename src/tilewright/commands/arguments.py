"""Arguments that the commands take either as values or as the command line's text."""

import inspect
import math
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import wraps
from types import NoneType, UnionType
from typing import Any, Literal, ParamSpec, TypeVar, Union, get_args, get_origin, get_type_hints

from pydantic import InstanceOf, TypeAdapter, ValidationError

from tilewright.errors import UserError, located, suggestion
from tilewright.hardware import Hardware
from tilewright.plan.mesh import SPLITS, Wanted
from tilewright.precision import MAX_BITS, Precision, Widths
from tilewright.units import parse_count

Sizes = Mapping[str, int] | str | Iterable[str] | None
Bits = Widths | Precision | Mapping[str, int] | int | str | None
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
    """Raise a UserError, before any work starts, for an argument that its annotation does not allow."""

    @wraps(command)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        annotations, bound = get_type_hints(command), inspect.signature(command).bind(*args, **kwargs)
        bound.arguments.update({name: _valid(name, x, annotations[name]) for name, x in bound.arguments.items()})
        return command(*bound.args, **bound.kwargs)

    return call


def _valid(name: str, value: Any, annotation: object) -> object:
    """NumPy's numbers become Python's, which timers and JSON need."""
    kinds = _alternatives(annotation)
    if type(value) in kinds or Any in kinds:  # so the command line waits for no validator to be built
        return value
    validator: TypeAdapter[object] = TypeAdapter(_shallow(annotation))
    for form in (value.item(), value) if getattr(value, "shape", None) == () else (value,):
        with suppress(ValidationError):
            validator.validate_python(form, strict=True)
            return form
    *others, last = dict.fromkeys(_WORDS.get(x := (get_origin(kind) or kind).__name__, f"a {x}") for kind in kinds)
    wanted = f"{', '.join(others)} or {last}" if others else last
    raise UserError(f"{name} cannot be {reprlib.repr(value)} ({type(value).__name__}). Give {wanted}.")


def _alternatives(annotation: Any) -> tuple[Any, ...]:
    if meaning := getattr(annotation, "__value__", None):  # a `type` alias, as NDArray is from NumPy 2.5 on
        return _alternatives(meaning)
    if get_origin(annotation) in (Union, UnionType):
        return tuple(each for member in get_args(annotation) for each in _alternatives(member))
    return (annotation,)


def _shallow(annotation: Any) -> Any:
    """Records and files' contents have checks of their own, so pydantic is asked only for their class."""
    kind, *others = _alternatives(annotation)
    origin = get_origin(kind) or kind
    if others:
        return Union[tuple(map(_shallow, (kind, *others)))]  # noqa: UP007
    if origin in (list, tuple, Sequence) and get_args(kind):
        return origin[tuple(map(_shallow, get_args(kind)))]
    if kind is bool:
        return Literal[True, False, 0, 1]
    if kind in (int, float, str, NoneType, Any) or not isinstance(origin, type):
        return kind
    return InstanceOf[origin]  # type: ignore[misc,valid-type]


def parse_choice(given: str, choices: Sequence[str], option: str) -> str:
    if given.lower() not in choices:
        raise UserError(f"{option} cannot be {given}. Choose from {', '.join(choices)}.")
    return given.lower()


def check_threads(threads: int | None) -> None:
    if threads is not None and threads < 1:
        raise UserError(f"--threads is {threads}. Give 1 or more.")


def parse_sizes(size: Sizes, option: str = "--size") -> dict[str, int]:
    """`{"m": 64}`, `"m=64,k=1e3"`, or several such texts."""
    if isinstance(size, Mapping):
        items = [f"{name}={value}" for name, value in size.items()]
    else:
        items = ",".join(map(str, [size] if isinstance(size, str) else size or ())).split(",")
    sizes: dict[str, int] = {}
    for item in filter(str.strip, items):
        name, _, text = (part.strip() for part in item.rpartition("="))
        if not name:
            raise UserError(f'{option}: cannot read "{item}". Write name=N,name=N with no commas inside a number.')
        with located(f"{option} {name}"):
            value = parse_count(text)
            if value < 1:
                raise UserError(f"{value} is too small. Give 1 or more.")
            if sizes.setdefault(name, value) != value:
                raise UserError(f"it is given as {sizes[name]} and as {value}. Keep one.")
    return sizes


def parse_bits(bits: Bits) -> Widths:
    """`8` for W, I and O, or some of `W=4,I=8,O=8,partial=32,KV=8,group=64`. Those that are not given stay open."""
    if bits is None or isinstance(bits, Precision | Widths):
        bits = {operand: width for operand, width in (bits or Precision())._asdict().items() if width}
    if not isinstance(bits, Mapping) and "=" not in str(bits):
        bits = dict.fromkeys("WIO", bits)  # type: ignore[arg-type]
    fields = {field.lower(): field for field in Widths._fields}
    widths: dict[str, int] = {}
    for name, width in parse_sizes(bits if isinstance(bits, Mapping) else str(bits), "--bits").items():
        if name.lower() not in fields:
            raise UserError(f"--bits: {name} is no operand. {suggestion(name, Widths._fields)}")
        if width > MAX_BITS and name.lower() != "group":
            raise UserError(f"--bits {name}: {width} is too wide. Give 1 to {MAX_BITS}.")
        if (first := widths.setdefault(field := fields[name.lower()], width)) != width:
            raise UserError(f"--bits: {field} is given as {first} and as {width}. Keep one.")
    return Widths(**widths)


def parse_chips(chips: int | str | None, split: Sizes) -> Callable[[Hardware], Wanted]:
    """What `--chips` and `--split` ask of an accelerator, whose file may have a number of its own."""
    pinned = {kind.lower(): size for kind, size in parse_sizes(split, "--split").items()}
    for kind in pinned:
        parse_choice(kind, SPLITS, "--split")
    if str(chips).lower() == "auto" and not pinned:
        return lambda hardware: Wanted(None)
    with located("--chips"):
        count = None if chips is None else parse_count(chips)
    if count is not None and count < 1:
        raise UserError(f"--chips is {count}. Give 1 or more, or auto.")
    if pinned and count not in (None, product := math.prod(pinned.values())):
        raise UserError(f"--split takes {product:,} chips and --chips is {count:,}. Make them agree, or give one.")
    return lambda hardware: Wanted(
        math.prod(pinned.values()) if pinned else count or hardware.chips, (*pinned.items(),)
    )
