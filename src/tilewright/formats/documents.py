"""Reading the files that users write: safe YAML, and validation whose errors name the place and the fix."""

import difflib
import json
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar, get_args

import yaml
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, PlainValidator, RootModel, ValidationError
from pydantic_core import ErrorDetails

from tilewright import units
from tilewright.errors import UserError
from tilewright.formats.shorthands import Shorthand, count_schema, quantity_schema

MAX_YAML_BYTES = 16 * 2**20
MAX_JSON_BYTES = 256 * 2**20
MAX_DEPTH = 32
MAX_VALUES = 1_000_000  # with every alias expanded
FORMAT = 1

Source = str | PathLike[str]
T = TypeVar("T")
ModelT = TypeVar("ModelT", bound=BaseModel)


def read_text(path: Source, max_bytes: int = MAX_YAML_BYTES) -> str:
    """A UTF-8 file's text, with or without a byte-order mark."""
    try:
        with Path(path).open("rb") as file:
            content = file.read(max_bytes + 1)
        if len(content) > max_bytes:
            raise UserError(
                f"{path} is larger than the limit of {units.format_size(8 * max_bytes)}. Is it the right file?"
            )
        return content.decode("utf-8-sig")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text (see byte {error.start}). Save it as UTF-8.") from error


def load_yaml(path: Source, may_repeat_keys: Callable[[object], bool] = lambda data: False) -> object:
    """A YAML or JSON file as plain values. A repeated key is refused, unless `may_repeat_keys` excuses the file."""
    return parse_yaml(read_text(path), path, may_repeat_keys)


def parse_yaml(text: str, source: Source, may_repeat_keys: Callable[[object], bool] = lambda data: False) -> object:
    loader = _Loader(text)
    try:
        _check_limits(text, source)
        data: object = loader.get_single_data()
    except yaml.MarkedYAMLError as error:
        raise UserError(_syntax_message(error, text, source)) from error
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"{source} is not plain YAML: {str(error).splitlines()[0][:200]}.") from error
    if data is None:
        raise UserError(f"{source} is empty. Check that it was saved.")
    if loader.repeated and not may_repeat_keys(data):
        line, key = min(loader.repeated)
        raise UserError(f"{source}, line {line}: the key {key} is given twice. Keep one.")
    return data


def _syntax_message(error: yaml.MarkedYAMLError, text: str, source: Source) -> str:
    """Quotes the lines at fault with their tabs and no-break spaces spelled out, since those cannot be seen."""
    number = error.problem_mark.line + 1 if error.problem_mark else 1
    lines = [line[:100] for line in text.splitlines()[max(number - 2, 0) : number]]
    problem = ", ".join(filter(None, (error.context, error.problem)))
    return (
        f"{source}, line {number}: this is not plain YAML ({problem}), near {' and '.join(map(repr, lines))}. "
        "Check the brackets, that it is indented with ordinary spaces, and that the file is complete."
    )


def load_data(path: Source) -> object:
    """A `.json` file, which as a saved result may be large, or else a YAML file."""
    if Path(path).suffix.lower() != ".json":
        return load_yaml(path)

    def unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
        if len(entries := dict(pairs)) < len(pairs):
            raise UserError(
                f"{path}: the key {Counter(key for key, _ in pairs).most_common(1)[0][0]} is given twice. Keep one."
            )
        return entries

    try:
        return json.loads(read_text(path, MAX_JSON_BYTES), object_pairs_hook=unique)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not JSON: {error}. Check that it is complete.") from error


def dump_yaml(data: object) -> str:
    """Keys keep their order, and the innermost lists take one line."""
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, default_flow_style=None, allow_unicode=True, width=120)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


class _Loader(yaml.CSafeLoader):
    """YAML 1.2's scalars. In 1.1 `1e3` is text, `010` is eight and `no` is false."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.repeated: list[tuple[int, str]] = []

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    self.repeated.append((key.start_mark.line + 1, key.value))
                seen.add(key.value)
        return super().construct_mapping(node, deep)


class _Grouped(float):
    """A number like 1.000, which keeps its spelling so that a count can refuse it."""

    def __str__(self) -> str:
        return f"{self:.3f}"


def _float(loader: _Loader, node: yaml.ScalarNode) -> float:
    return _Grouped(node.value) if re.fullmatch(units.GROUPED, node.value) else loader.construct_yaml_float(node)


_FLOAT = r"[-+]?([0-9][0-9_]*\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"
for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?[0-9]+(_[0-9]+)*|0x[0-9a-fA-F]+",
    "float": _FLOAT,
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)
_Loader.add_constructor("tag:yaml.org,2002:int", lambda _, node: int(node.value, 16 if "x" in node.value else 10))
_Loader.add_constructor("tag:yaml.org,2002:float", _float)
_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(f"{_FLOAT}$"), None)


def _check_limits(text: str, source: Source) -> None:
    """Measure the document from its events, before anything recursive builds it."""
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    values = 0
    for event in yaml.parse(text, yaml.CSafeLoader):
        if tag := getattr(event, "tag", None):
            raise UserError(f"{source} is not plain YAML: it has the tag {tag}. Remove it.")
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
            sizes[event.anchor] = MAX_VALUES  # an alias inside its own anchor never ends
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = values - before + 1
        values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(opened) > MAX_DEPTH:
            raise UserError(f"{source} nests deeper than the limit of {MAX_DEPTH} levels. Flatten it.")
        if values > MAX_VALUES:
            raise UserError(
                f"{source} holds more than the limit of {MAX_VALUES:,} values, aliases expanded. Shorten it."
            )


@contextmanager
def located(place: Source) -> Iterator[None]:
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


class Document(BaseModel):
    """The base of every file's schema: unknown keys are refused."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True
    )


def validate(model: type[ModelT], data: object, source: Source) -> ModelT:
    """Check data against a schema. The first fault becomes a UserError with the file, the place and the fix."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        # A newer format explains all other faults, and a misspelt key explains a missing one.
        # Of a union's alternatives, the one that got deepest is the one that was meant.
        fault = min(
            error.errors(), key=lambda x: (x["loc"] != ("format",), x["type"] != "extra_forbidden", -len(x["loc"]))
        )
        of_key = fault["type"] in ("extra_forbidden", "missing")
        place = _place(data, fault["loc"][:-1] if of_key else fault["loc"])
        raise UserError(f"{source}{place and f', at {place}'}: {_explain(fault, model)}") from error


def _place(data: object, location: tuple[int | str, ...]) -> str:
    """A path through the file. An entry of a list goes by its name, or else by its number from 1."""
    steps = []
    for step in location:
        if isinstance(data, list) and isinstance(step, int) and step < len(data):
            data = data[step]
            steps.append(str((isinstance(data, dict) and data.get("name")) or f"entry {step + 1}"))
        elif isinstance(data, dict) and step in data:
            data = data[step]
            steps.append(str(step))
    return " > ".join(steps)


def _explain(fault: ErrorDetails, model: type[BaseModel]) -> str:
    kind, location = fault["type"], fault["loc"]
    if kind == "extra_forbidden":
        return f"the key {location[-1]} is unknown. {suggestion(location[-1], _keys_at(model, location[:-1]))}"
    if kind == "missing":
        return f"{location[-1]} is missing. Add it." if isinstance(location[-1], str) else "the list is too short."
    if kind == "value_error":
        return str(fault["ctx"]["error"])
    found = {dict: "keys with values", list: "a list", type(None): "nothing"}.get(type(fault["input"]))
    found = found or repr(fault["input"])[:60]
    if kind in ("model_type", "dict_type"):
        return f"found {found}. Give keys with values, as `key: value`."
    if kind in ("list_type", "tuple_type"):
        return f"found {found}. Give a list, as `[a, b]`."
    return f"found {found}. {re.sub('^Input should', 'It should', fault['msg']).replace(' after validation', '')}."


def _keys_at(model: type[BaseModel], location: tuple[int | str, ...]) -> list[str]:
    def fields(models: list[type[BaseModel]]) -> dict[str, object]:
        return {field.alias or name: field.annotation for x in models for name, field in x.model_fields.items()}

    models = _models_in(model.model_fields["root"].annotation) if issubclass(model, RootModel) else [model]
    for step in location:
        models = _models_in(fields(models).get(str(step))) or models
    return list(fields(models))


def _models_in(annotation: object) -> list[type[BaseModel]]:
    if not get_args(annotation) and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for argument in get_args(annotation) for model in _models_in(argument)]


def parsed_by(parse: Callable[[Any], T]) -> Callable[[Any], T]:
    """Adapt a parser that raises UserError to a pydantic validator, so that its message gains the place."""

    def validator(value: Any) -> T:
        try:
            return parse(value)
        except UserError as error:
            raise ValueError(str(error)) from error

    return validator


def _quantity(parse: Callable[[object], float], zero: bool = False) -> BeforeValidator:
    def checked(text: object) -> float:
        if text in (None, ""):
            raise UserError("it is empty. Give a value.")
        value = parse(text)
        if value < 0 or (value == 0 and not zero):
            raise UserError(f"{text} is too small. Give {'zero or more' if zero else 'more than zero'}.")
        if value >= 2**63:
            raise UserError(f"{text} is too large. Check its exponent and its unit.")
        return value

    return BeforeValidator(parsed_by(checked))


def _positive_bandwidth(text: object) -> units.Bandwidth:
    if (bandwidth := units.parse_bandwidth(text)).bits <= 0:
        raise UserError(f"{text} is too small. Give more than zero.")
    return bandwidth


def _known_format(version: int) -> int:
    if version != FORMAT:
        raise ValueError(f"the file has format {version} and this version reads format {FORMAT}. Upgrade tilewright.")
    return version


Listed = Shorthand(lambda value: [value] if isinstance(value, str) else value)  # one item for a list of one
Count = Annotated[int, _quantity(units.parse_count), count_schema(1)]  # 1 or more
Whole = Annotated[int, _quantity(units.parse_count, zero=True), count_schema(0)]
Size = Annotated[int, _quantity(units.parse_size), quantity_schema("108 KiB", "16 bit")]  # bits
Energy = Annotated[float, _quantity(units.parse_energy, zero=True), quantity_schema("6 pJ", 0)]  # pJ
Area = Annotated[float, _quantity(units.parse_area, zero=True), quantity_schema("2 mm2", 0)]  # mm²
Frequency = Annotated[float, _quantity(units.parse_frequency), quantity_schema("700 MHz")]  # Hz
Node = Annotated[float, _quantity(units.parse_node), quantity_schema("45 nm")]  # nm
Seconds = Annotated[float, _quantity(units.parse_time, zero=True), quantity_schema("2 us", 0)]
Bandwidth = Annotated[
    units.Bandwidth, PlainValidator(parsed_by(_positive_bandwidth)), quantity_schema("34 GB/s", "64 bit/cycle")
]
Format = Annotated[Count, AfterValidator(_known_format)]
