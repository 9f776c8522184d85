"""Timeloop takes any number of files and looks only at their top-level keys. So do we."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tilewright.errors import UserError, listing, note, suggestion
from tilewright.formats.documents import Source, joined_parts, parse_yaml, read_text
from tilewright.formats.foreign import refuse_foreign
from tilewright.formats.timeloop import templates
from tilewright.formats.timeloop.nests import read_nest
from tilewright.formats.timeloop.templates import Variables

_MAX_FILES = 10_000
_KINDS = ("architecture", "problem", "mapping", "ERT", "ART", "variables", "sparse_optimizations")
_RUN = "parsed-processed-input.yaml"  # everything that a run of the front end was given
# What a run writes beside its results, and the files that only Accelergy's plug-ins can use.
_PASSED_OVER = re.compile(r"summary|action_counts|energy_estimation")
# A run writes the architecture again, and Accelergy's tables once for each program. The lowest rank is read.
_REPEATED: dict[str, Callable[[str], int]] = {
    "architecture": lambda name: 0 if name == _RUN else 1 + ("defined_input" in name) + 2 * ("flattened" in name),
    **dict.fromkeys(("ERT", "ART"), lambda name: not name.startswith("timeloop-")),
}


class Section(NamedTuple):
    content: Any
    source: Path


@dataclass(frozen=True)
class Specification:
    """The sections of some files by their kind: one of `_KINDS`, `constraints`, or `other`."""

    name: str
    sections: dict[str, list[Section]]

    def all(self, kind: str) -> list[Section]:
        return self.sections.get(kind, [])

    def one(self, kind: str) -> Section | None:
        first = next(iter(self.all(kind)), None)
        if first and any(other.content != first.content for other in self.all(kind)):
            sources = listing(section.source for section in self.all(kind))
            raise UserError(f"{sources} each give the {kind}. Name the files that you mean, joined by commas.")
        return first

    def variables(self) -> dict[str, Any]:
        written = (section.content for section in self.all("variables") if isinstance(section.content, dict))
        return {name: value for each in written for name, value in each.items()}


def read(source: Source) -> Specification:
    """A file, a folder, or several of them joined by commas. A part like `name=value` fills in templates."""
    parts = joined_parts(source)
    given = [part.partition("=") for part in parts if re.match(r"\w+=", part) and not Path(part).exists()]
    variables = Variables({name: parse_yaml(value or '""', name) for name, _, value in given})
    paths = [Path(part) for part in parts if part.partition("=") not in given]
    sections: dict[str, list[Section]] = {}
    for path in paths:
        for kind, section in _of_folder(path, variables) if path.is_dir() else _of_file(path, variables):
            sections.setdefault(kind, []).append(section)
    for name in (name for name in variables.values if name not in variables.named):
        note(f"No template uses {name}, so its value has no effect. {suggestion(name, sorted(variables.named))}")
    for kind, rank in _REPEATED.items():
        best = min((rank(section.source.name) for section in sections.get(kind, ())), default=0)
        sections[kind] = [section for section in sections.get(kind, ()) if rank(section.source.name) == best]
    first = paths[0] if paths else Path()
    named_by_folder = first.is_dir() or first.stem in ("arch", "architecture") or first.name == _RUN
    return Specification(
        (first if first.is_dir() else first.parent).resolve().name if named_by_folder else first.stem, sections
    )


def of_data(data: object, source: Source) -> Specification:
    sections: dict[str, list[Section]] = {}
    for kind, section in _sections(data, Path(source)):
        sections.setdefault(kind, []).append(section)
    return Specification(Path(source).stem, sections)


def tables_beside(architecture: Path, kind: str) -> Section | None:
    """The ERT or the ART that a run wrote beside its architecture."""
    for path in sorted(architecture.parent.glob(f"*{kind}.yaml")) if _is_output(architecture) else ():
        note(f"{path} lies beside the architecture, and its figures are used.")
        return next((section for found, section in _of_file(path, Variables()) if found == kind), None)
    return None


def _is_output(path: Path) -> bool:
    return path.name == _RUN or "flattened_architecture" in path.name


def _of_file(path: Path, variables: Variables) -> list[tuple[str, Section]]:
    text = read_text(path)
    if path.name.lower().endswith(".map.txt"):
        return [("mapping", Section(read_nest(text, path), path))]
    refuse_foreign(text, path)
    return list(_sections(templates.load(path, variables, text), path))


def _sections(data: object, path: Path) -> Iterable[tuple[str, Section]]:
    if not isinstance(data, dict):
        raise UserError(f"{path} is none of Timeloop's files. Those have a key such as architecture or mapping.")
    for key, content in data.items():
        if key in ("arch", "mapspace") and isinstance(content, dict) and content.get("constraints"):
            chosen = content["constraints"]  # or the name of one of several sets
            yield "constraints", Section(content.get(f"constraints_{chosen}", chosen), path)
        kind = "architecture" if key == "arch" else "constraints" if "constraints" in str(key) else key
        if content and (kind in _KINDS or kind == "constraints"):
            yield kind, Section(content, path)


def _of_folder(folder: Path, variables: Variables) -> list[tuple[str, Section]]:
    """A folder's files and, unless it is a run's, those of its folders that are no runs."""

    def is_run(place: Path) -> bool:
        return any(_is_output(path) or path.name.endswith(".stats.txt") for path in place.iterdir())

    inner = [] if is_run(folder) else [x for x in folder.iterdir() if x.is_dir() and x.name[0] != "." and not is_run(x)]
    paths = [path for place in (folder, *inner) for path in place.iterdir() if path.suffix.lower() in (".yaml", ".yml")]
    if len(paths) > _MAX_FILES:
        raise UserError(f"{folder} has {len(paths):,} YAML files and the limit is {_MAX_FILES:,}. Name the files.")
    paths = [path for path in paths if not _PASSED_OVER.search(path.name) and path.is_file() and path.stat().st_size]
    paths.sort(key=lambda path: [(len(x), x) if x.isdigit() else (0, x) for x in re.split(r"(\d+)", str(path))])
    found = [each for path in paths for each in _of_file(path, variables)]
    if not any(kind == "mapping" for kind, _ in found):
        found += [each for path in sorted(folder.glob("*.map.txt")) for each in _of_file(path, variables)]
    return found
