"""One of Timeloop's YAML files as plain values, with its Jinja template filled in and its merges made."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jinja2 import Environment, TemplateSyntaxError, nodes

from tilewright.errors import UserError, located, note
from tilewright.formats.documents import MAX_YAML_BYTES, TAG, parse_yaml, read_text
from tilewright.formats.timeloop.expressions import Names, Unknown, value_of

SUFFIXES = (".yaml", ".yml", ".jinja", ".jinja2")
_MAX_STEPS = 20_000
_MAX_NESTING = 8
_STEPS_A_FILE = 20
# Timeloop's example layers take their shape from this file, and often travel without it.
_BASE, _STAND_IN = "problem_base.yaml", "base_ignore: &problem_base {shape: problem-base}\n"


@dataclass
class Variables:
    """The `values` that a user gives to templates, and all that the templates read so far have `named`."""

    values: Names = field(default_factory=dict)
    named: set[str] = field(default_factory=set)


def load(path: Path, variables: Variables, text: str | None = None) -> Any:
    return _Reading(variables).data(path, 0, text)


class _Reading:
    """The work on one file and on those that it includes, within limits."""

    def __init__(self, variables: Variables) -> None:
        self.variables = variables
        self.folders: list[Path] = []
        self.steps = self.characters = 0

    def data(self, path: Path, depth: int, text: str | None = None) -> Any:
        return _merged(parse_yaml(self.text(path, depth, text), path, tagged=True))

    def text(self, path: Path, depth: int, text: str | None = None) -> str:
        if depth > _MAX_NESTING:
            raise UserError(f"its files include each other more than {_MAX_NESTING} deep. Does one include itself?")
        text = read_text(path) if text is None else text
        self._spend(_STEPS_A_FILE, len(text))
        if not re.search(r"\{[{%#]", text):
            return text
        try:
            template = Environment(keep_trailing_newline=True).parse(text)
            self.variables.named |= {node.name for node in template.find_all(nodes.Name)}
        except (TemplateSyntaxError, RecursionError, ValueError) as error:
            line = getattr(error, "lineno", 1)
            raise UserError(f"{path}, line {line}: this is no Jinja template ({error}). Check its braces.") from error
        with located(path):
            try:
                names = dict(self.variables.values)
                return "".join(self._filled(template.body, names, self._functions(path, depth)))
            except Unknown as error:
                raise UserError(
                    f"this template needs a value for {error.name}. Give it after a comma: {path},{error.name}=VALUE."
                ) from error

    def _filled(self, body: Iterable[nodes.Node], names: dict[str, Any], functions: dict[str, Any]) -> Iterator[str]:
        for node in body:
            self._spend(1, 0)
            match node:
                case nodes.Output():
                    for part in node.nodes:
                        value = part.data if isinstance(part, nodes.TemplateData) else value_of(part, names, functions)
                        yield (text := value if isinstance(value, str) else self._flow(value))
                        self._spend(1, len(text))
                case nodes.Assign(target=nodes.Name(name=name)):
                    names[name] = value_of(node.node, names, functions)
                case nodes.If():
                    cases = (
                        case for case in (node, *node.elif_) if not value_of(nodes.Not(case.test), names, functions)
                    )
                    yield from self._filled(next((case.body for case in cases), node.else_), names, functions)
                case nodes.For(target=nodes.Name(name=name), test=None, else_=[]):
                    items = value_of(node.iter, names, functions)
                    for item in items if isinstance(items, list | dict | str) else [items]:
                        self._spend(1, 0)
                        yield from self._filled(node.body, names | {name: item}, functions)
                case _:
                    raise UserError(
                        f"line {node.lineno} has Jinja's {type(node).__name__}, and only set, if and for are read. "
                        "Give parsed-processed-input.yaml from a run instead."
                    )

    def _flow(self, value: object) -> str:
        """Values as one line of YAML. It is measured as it grows, since nested lists can share their parts."""
        parts = []
        for part in json.JSONEncoder(default=str, ensure_ascii=False).iterencode(value):
            self._spend(0, len(part))
            parts.append(part)
        return "".join(parts)

    def _spend(self, steps: int, characters: int) -> None:
        self.steps, self.characters = self.steps + steps, self.characters + characters
        if self.steps > _MAX_STEPS or self.characters > MAX_YAML_BYTES:
            raise UserError(f"this takes over {_MAX_STEPS:,} steps or {MAX_YAML_BYTES:,} characters. Shorten it.")

    def _functions(self, path: Path, depth: int) -> dict[str, Callable[..., Any]]:
        """Those that Timeloop's front end gives a template. They reach only YAML files."""

        def found(name: str) -> Path | None:
            places = (folder / name for folder in (path.parent, *self.folders))
            return next((place for place in places if place.suffix.lower() in SUFFIXES and place.is_file()), None)

        def find(name: str) -> Path:
            if not (place := found(name)):
                raise UserError(f"it includes {name[:200]}, and there is no such YAML file. Put it in its place.")
            return place

        def include_text(name: str) -> str:
            if Path(name).name == _BASE and not found(name):
                note(f"The included {_BASE} is missing; the usual convolution over NGMCPQRS is assumed.")
                return _STAND_IN
            return self.text(find(name), depth + 1)

        def part(place: Path, keys: str) -> Any:
            data = self.data(place, depth + 1)
            for key in filter(None, keys.split(".")):
                data = data[key]
            return data

        def include_all(pattern: str, keys: str = "") -> list[Any]:
            folders = (folder / Path(pattern).parent for folder in (path.parent, *self.folders))
            places = {x for folder in folders for x in folder.glob(Path(pattern).name) if x.suffix in SUFFIXES}
            parts = [part(place, keys) for place in sorted(places)]
            return [item for each in parts for item in (each if isinstance(each, list) else [each])]

        return {
            "cwd": lambda: str(path.parent.absolute()),
            "add_to_path": lambda folder: self.folders.append(path.parent / folder) or "",  # type: ignore[func-returns-value]
            "path_exists": lambda name: bool(found(name)),
            "find_path": lambda name: str(find(name)),
            "include_text": include_text,
            "include": lambda name, keys="": part(find(name), keys),
            "include_all": include_all,
        }


def _merged(data: Any) -> Any:
    """The key `<<<` merges as YAML's `<<` does, but at every depth."""
    if isinstance(data, list):
        return list(map(_merged, data))
    if not isinstance(data, dict):
        return data
    own = {key: _merged(value) for key, value in data.items()}
    bases = own.pop("<<<", [])
    for base in bases if isinstance(bases, list) else [bases]:
        own = _over(own, base)
    return own


def _over(own: Any, base: Any) -> Any:
    if not (isinstance(own, dict) and isinstance(base, dict)) or own.get(TAG) == "nomerge":
        return own
    return base | {key: _over(value, base.get(key)) for key, value in own.items()}
