"""Timeloop's constraints and mappings, which are both lists of directives, gathered for each stage."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple

from pydantic import ConfigDict, Field

from tilewright.errors import UserError, listing, located, note, suggestion
from tilewright.formats.documents import Source
from tilewright.formats.fields import Listed
from tilewright.formats.timeloop.architecture import Scope, Stage, plain_name
from tilewright.formats.timeloop.files import Section
from tilewright.formats.validation import Document, validate

_FACTOR = re.compile(r"([A-Za-z_]+)\s*(<=|>=|<|>|=?)=?\s*(-?\d{1,20})(?:,\d+)?[\s,]*")
_Names = Annotated[list[str] | None, Listed]
_KINDS = {"temporal": "temporal", "spatial": "spatial", **dict.fromkeys(("dataspace", "datatype", "bypass"), "keep")}
_NOT_MODELLED = ("no_reuse", "no_temporal_reuse", "no_multicast_no_reduction", "no_coalesce", "rmw_first_update")
_LEFT_TO_SEARCH = ("maximize_dims", "maximize_dims_capacity", "remainders", "default_min_factor", "no_link_transfer")


class _Directive(Document):
    model_config = ConfigDict(extra="allow")

    target: str
    type: str
    factors: _Names = None
    factors_only: _Names = None
    default_max_factor: int | None = Field(None, ge=1)
    permutation: str | list[str] | None = None
    split: int | str | None = None
    keep: _Names = None
    bypass: _Names = None
    keep_only: _Names = None
    bypass_only: _Names = None
    no_iteration_over_dataspaces: _Names = None
    must_iterate_over_dataspaces: _Names = None


class Factor(NamedTuple):
    """A loop's exact size at a stage, where 0 is all of it, or else its limit."""

    size: int
    exact: bool


@dataclass
class Loops:
    """What is said of the loops at one stage. `rest` limits those that `factors` leaves out."""

    factors: dict[str, Factor] = field(default_factory=dict)
    rest: int | None = None
    permutation: list[str] = field(default_factory=list)  # from the innermost
    split: int | None = None  # in a mesh, so many of the permutation lie along X
    fixed: list[str] = field(default_factory=list)  # data spaces that no loop here may move
    moved: list[str] = field(default_factory=list)  # and those that every loop must


@dataclass
class Directives:
    """By the stage's place in the chain. `keeps` has `*` for the data spaces that it does not name."""

    temporal: dict[int, Loops] = field(default_factory=dict)
    spatial: dict[int, Loops] = field(default_factory=dict)
    keeps: dict[int, dict[str, bool]] = field(default_factory=dict)

    @property
    def loops(self) -> set[str]:
        every = (*self.temporal.values(), *self.spatial.values())
        return {name for loops in every for name in (*loops.factors, *loops.permutation)}


def gather(stages: Sequence[Stage], sections: Iterable[Section], variables: Scope, source: Source) -> Directives:
    """The stages' own constraints and then the sections'. Where they differ the later one wins."""
    own = [
        (each | {"type": kind, "target": stage.name} if isinstance(each, dict) else each, source)
        for stage in stages
        for kind, each in _by_kind(stage).items()
    ]
    directives, skipped = Directives(), dict[str, list[str]]()
    for written, place in (*own, *((x, section.source) for section in sections for x in _listed(section))):
        directive = validate(_Directive, written, place)
        with located(f"{place}, at {directive.target}"):
            for key in _apply(directive, directives, stages, variables):
                skipped.setdefault(key, []).append(directive.target)
    for key, targets in skipped.items():
        fate = "left to the search" if key in _LEFT_TO_SEARCH else "not modelled"
        note(f"Timeloop's {key} is {fate} at {listing(targets)}.")
    return directives


def _by_kind(stage: Stage) -> dict[str, object]:
    if not isinstance(constraints := stage.node.get("constraints") or {}, dict):
        raise UserError(f"{stage.name}: its constraints are no keys with values. Give spatial, temporal or dataspace.")
    return {kind: each for kind, each in constraints.items() if each}


def _listed(section: Section) -> list[Any]:
    content = section.content
    entries = content.get("targets", content) or [] if isinstance(content, dict) else content
    if not isinstance(entries, list):
        raise UserError(f"{section.source}: Timeloop's directives are a list. Start each with `- target:`.")
    return entries


def _apply(directive: _Directive, into: Directives, stages: Sequence[Stage], variables: Scope) -> Iterator[str]:
    """Yields what we do not obey."""
    if not (kind := _KINDS.get(directive.type)):
        if directive.type not in ("skew", "utilization", "parallelism", "max_overbooked_proportion"):
            raise UserError(f"the type {directive.type} is unknown. {suggestion(directive.type, _KINDS)}")
        yield directive.type
        return
    for key, value in (directive.model_extra or {}).items():
        if key not in (*_NOT_MODELLED, *_LEFT_TO_SEARCH, "!"):
            raise UserError(f"the key {key} is unknown. {suggestion(key, _Directive.model_fields)}")
        yield from [key] * bool(value and key not in ("!", "no_link_transfer"))
    place = _place(directive.target, kind, stages)
    if kind == "keep":
        keeps = into.keeps.setdefault(place, {})
        if both := set(directive.keep or ()) & set(directive.bypass or ()):
            raise UserError(f"it both keeps and bypasses {listing(both)}. Choose one.")
        for names, only, kept in (
            (directive.keep, directive.keep_only, True),
            (directive.bypass, directive.bypass_only, False),
        ):
            if only is not None:
                keeps.clear()
                keeps["*"] = not kept
            keeps |= dict.fromkeys((*(names or ()), *(only or ())), kept)
        return
    loops = (into.spatial if kind == "spatial" else into.temporal).setdefault(place, Loops())
    for text in (*(directive.factors or ()), *(directive.factors_only or ())):
        for name, factor in _factors(text):
            if factor:
                loops.factors[name] = factor
            else:
                yield "default_min_factor"
    loops.rest = 1 if directive.factors_only is not None else directive.default_max_factor or loops.rest
    order = directive.permutation or []
    loops.permutation = [name.upper() for name in order if name not in " ,"] or loops.permutation
    if directive.split is not None:
        loops.split = int(Scope({"split": directive.split}, variables).number("split") or 0)
    loops.fixed += directive.no_iteration_over_dataspaces or []
    loops.moved += directive.must_iterate_over_dataspaces or []


def _factors(text: str) -> Iterator[tuple[str, Factor | None]]:
    """`C=4 M<=8`, or `C4 M8`. A lower limit, and -1 for whatever is left, pin nothing."""
    if rest := _FACTOR.sub("", text).strip():
        raise UserError(f'"{rest[:40]}" is no factor. Write them like C=4 M<=8.')
    for name, relation, digits in _FACTOR.findall(text):
        size = int(digits) - (relation == "<")
        if size >= 0:
            yield name.upper(), None if ">" in relation else Factor(size, "<" not in relation)


def _place(target: str, kind: str, stages: Sequence[Stage]) -> int:
    """A spatial directive names its mesh, or the memory above it."""
    named = [place for place, stage in enumerate(stages) if plain_name(stage.name) == plain_name(target)]
    named = [place for place in named if stages[place].name == target] or named
    if not named:
        known = [stage.name for stage in stages if stage.kind != "mac"]
        raise UserError(
            f"this directive of Timeloop's targets {target}, which the accelerator lacks. {suggestion(target, known)}"
        )
    if kind != "spatial":
        return min(named, key=lambda place: stages[place].kind != "memory")
    below = [place + 1 for place in named if place + 1 < len(stages)]
    return next((place for place in (*named, *below) if stages[place].kind == "mesh"), named[0])
