"""Sparseloop's additions to Timeloop's files: a problem's densities, and an architecture's sparse_optimizations."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field, RootModel

from tilewright.errors import UserError, listing, located, note, suggestion
from tilewright.formats.documents import TAG
from tilewright.formats.fields import Listed
from tilewright.formats.shorthands import Shorthand
from tilewright.formats.timeloop.architecture import Stage
from tilewright.formats.timeloop.files import Section
from tilewright.formats.validation import Document, validate
from tilewright.hardware import Hardware, Memory
from tilewright.hardware.zeros import DEFAULT_INDEX_BITS, Encoding, Sparing, Zeros
from tilewright.sparsity import Density, Sparsity, parse_density

Namer = Callable[[str], str]  # from a data space to W, I or O

_KINDS: dict[str, Any] = {"B": "bitmask", "CP": "coordinates", "RLE": "run-length", "U": "", "UB": "", "UOP": ""}
_EVEN = {"fixed_structured": True, "fixed": True, "hypergeometric": False, "uniform": False, "actual_data": False}
_COMPACTED = 32  # elements at once, as in the dual-side sparse Tensor Core, for which Sparseloop has this kind
_Word = Annotated[str, BeforeValidator(lambda word: str(word).replace("-", "_").lower())]


class _Loose(Document):
    """Older files join words by hyphens. Keys that only lay out the metadata are passed over."""

    model_config = ConfigDict(extra="ignore", populate_by_name=True, alias_generator=lambda x: x.replace("_", "-"))


class _Density(_Loose):
    distribution: _Word = "fixed_structured"
    density: float | str | None = None


class _Rank(_Loose):
    format: str
    metadata_word_bits: Annotated[int, Field(ge=0, le=32)] | None = None


class _Space(_Loose):
    name: str
    ranks: list[_Rank] = Field(default_factory=list)


class _Representation(_Loose):
    data_spaces: list[_Space] = Field(default_factory=list)


class _Option(_Loose):
    target: str = ""
    condition_on: Annotated[list[str], Listed] = Field(default_factory=list)


class _Action(_Option):
    type: _Word
    options: list[_Option] = Field(default_factory=list)


class _Target(_Loose):
    model_config = ConfigDict(extra="allow")

    name: str = ""
    target: str = ""
    representation_format: _Representation | None = None
    action_optimization: list[_Action] = Field(default_factory=list)
    compute_optimization: list[_Action] = Field(default_factory=list)


class _Targets(_Loose):
    targets: list[_Target] = Field(default_factory=list)


_Densities = RootModel[
    dict[str, Annotated[_Density, Shorthand(lambda x: x if isinstance(x, dict) else {"density": x})]]
]


def read_densities(given: Mapping[str, object], operands: Sequence[str], operand: Namer, place: str) -> Sparsity:
    """`given` is a problem's instance. As in Sparseloop, a bare density is spread evenly."""
    keys = {key.lower(): value for key, value in given.items()}
    found: dict[str, Density] = {}
    with located(place):
        if (common := keys.get("commondensity")) is not None:
            found = dict.fromkeys(operands, parse_density(common)._replace(even=True))
    for name, entry in validate(_Densities, keys.get("densities") or {}, f"{place} > densities").root.items():
        with located(f"{place} > densities > {name}"):
            if entry.distribution not in _EVEN or entry.density is None:
                raise UserError(f"give a density, with the distribution {' or '.join(list(_EVEN)[:3:2])}.")
            if entry.distribution == "actual_data":
                note(f"{place}: the actual data of {name} are not read, and its zeros are taken to lie at random.")
            found[operand(name)] = parse_density(entry.density)._replace(even=_EVEN[entry.distribution])
    return Sparsity(**found).over(Sparsity())


def with_optimizations(
    hardware: Hardware, stages: Sequence[Stage], sections: list[Section], operand: Namer
) -> Hardware:
    """As in Sparseloop, a MAC is gated or skipped along with any access that it needs."""
    targets = list(_targets(stages, sections))
    leaders: dict[str, set[str]] = {"gating": set(), "skipping": set(), "position_skipping": set()}
    memories, inherited = [], dict[str, Sparing]()
    for stage, target in targets:
        if unused := [key for key in target.model_extra or () if key != TAG]:
            note(f"{stage.name}: its sparse_optimizations have {listing(unused)}, which is not used.")
        for action in (*target.action_optimization, *target.compute_optimization):
            kind = action.type.replace("spatial", "position").replace("skipping_position", "position_skipping")
            if kind not in leaders:
                raise UserError(f"{stage.name}: {action.type} is unknown. {suggestion(action.type, leaders)}")
            for option in action.options or [action]:
                named = [option.target] if kind == "position_skipping" else option.condition_on
                leaders[kind] |= {operand(name) for name in named} if option.target else {"W", "I"}
    for memory in hardware.memories:
        for stage, target in targets:
            if stage.name == memory.name:
                with located(stage.name):
                    memory = _optimized(memory, stage, target, operand)
        # An input that bypasses the level is spared wherever else the MACs read it.
        own = {x.operand: x for x in memory.sparing}
        memories.append(
            replace(memory, sparing=tuple(x for x in (inherited | own).values() if x[0] in memory.operands))
        )
        inherited |= {name: sparing for name, sparing in own.items() if name != "O"}
    skips = tuple(x for x in "WI" if x in leaders["skipping"] | leaders["position_skipping"])
    gates = tuple(x for x in "WI" if x in leaders["gating"] and x not in skips)
    if leaders["position_skipping"]:
        note(f"Position skipping is taken to compact {_COMPACTED} elements of each operand at once.")
    if any(memory.formats for memory in memories):
        note("A format's innermost compressed rank stands for it, and its metadata shares the data's room and ports.")
    zeros = Zeros(gates, skips, compacts=_COMPACTED * bool(leaders["position_skipping"]))
    return replace(hardware, memories=tuple(memories), zeros=zeros)


def _targets(stages: Sequence[Stage], sections: list[Section]) -> Iterator[tuple[Stage, _Target]]:
    for stage in stages:
        if own := stage.node.get("sparse_optimizations"):
            yield stage, validate(_Target, own, f"{stage.name} > sparse_optimizations")
    named = {stage.name: stage for stage in stages}
    for content, source in sections:
        listed = {"targets": content} if isinstance(content, list) else content or {}
        for target in validate(_Targets, listed, f"{source}, in sparse_optimizations").targets:
            if (name := target.name or target.target) not in named:
                raise UserError(f"{source} optimizes {name}, which the architecture lacks. {suggestion(name, named)}")
            yield named[name], target


def _optimized(memory: Memory, stage: Stage, target: _Target, operand: Namer) -> Memory:
    formats, sparing = dict(memory.formats), {x.operand: x for x in memory.sparing}
    for space in target.representation_format.data_spaces if target.representation_format else ():
        if (encoding := _encoding(space, stage)) and operand(space.name) in memory.operands:
            formats[operand(space.name)] = encoding
    for action in (action for action in target.action_optimization if action.type in ("gating", "skipping")):
        for option in action.options or [action]:
            spared, named = operand(option.target), set(map(operand, option.condition_on))
            if leaders := tuple(x for x in "WI" if x in named and x != spared):
                sparing[spared] = Sparing(spared, leaders, action.type == "skipping")
    size_bits, count = memory.size_bits, stage.attributes.count
    if size_bits and formats and not memory.formats:
        size_bits += (count("metadata_storage_depth") or 0) * (count("metadata_storage_width") or 0)
    return replace(memory, size_bits=size_bits, formats=tuple(formats.items()), sparing=tuple(sparing.values()))


def _encoding(space: _Space, stage: Stage) -> Encoding | None:
    for rank in reversed(space.ranks):
        if (kind := _KINDS.get(rank.format.upper())) is None:
            raise UserError(f"{space.name} has the format {rank.format}. Choose from {', '.join(_KINDS)}.")
        if kind:
            bits = rank.metadata_word_bits or stage.attributes.count("metadata_datawidth")
            return Encoding(kind, min(bits or DEFAULT_INDEX_BITS[kind], 32) if kind in DEFAULT_INDEX_BITS else 0)
    return None
