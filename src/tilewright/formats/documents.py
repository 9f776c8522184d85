"""Reading the files that users write: text, safe YAML and JSON, within limits."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Hashable
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar

import yaml

from tilewright import units
from tilewright.errors import UserError

MAX_YAML_BYTES = 16 * 2**20
MAX_JSON_BYTES = 256 * 2**20
MAX_DEPTH = 32
MAX_VALUES = 1_000_000  # with every alias expanded
TAG = "!"  # the key under which a tagged node keeps its tag

Source = str | PathLike[str]


def joined_parts(source: Source) -> list[str]:
    """`a.yaml,b.yaml` names two files, unless one has that very name."""
    text = os.fspath(source)
    return [text] if os.path.exists(text) else [part.strip() for part in text.split(",") if part.strip()] or [text]  # noqa: PTH110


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


def parse_yaml(
    text: str, source: Source, may_repeat_keys: Callable[[object], bool] = lambda data: False, tagged: bool = False
) -> object:
    """With `tagged`, a tag such as `!Container` is a label and no more."""
    loader = _Loader(text)
    try:
        _check_limits(text, source, tagged)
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


def _labelled(loader: _Loader, tag: str, node: yaml.Node) -> object:
    if isinstance(node, yaml.SequenceNode):
        return loader.construct_sequence(node, deep=True)
    if isinstance(node, yaml.MappingNode):
        return loader.construct_mapping(node, deep=True) | {TAG: tag}
    return node.value or {TAG: tag}


_Loader.add_multi_constructor("!", _labelled)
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


def _check_limits(text: str, source: Source, tagged: bool) -> None:
    """Measure the document from its events, before anything recursive builds it."""
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    values = 0
    for event in yaml.parse(text, yaml.CSafeLoader):
        if (tag := getattr(event, "tag", None)) and not (tagged and re.fullmatch(r"!\w+", tag)):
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
