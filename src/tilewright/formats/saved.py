"""Reading back a result that `map --json` wrote."""

from typing import Literal

from pydantic import ConfigDict, Field

from tilewright.errors import UserError, located, suggestion
from tilewright.formats.documents import Source
from tilewright.formats.fields import Count, Format2, Whole
from tilewright.formats.groups import GroupEntry, groups_from
from tilewright.formats.hardware import hardware_to_dict
from tilewright.formats.mappings import MappingEntry, mapping_from
from tilewright.formats.validation import Document, validate
from tilewright.hardware import Hardware
from tilewright.mapping import Constraints, Mapping, check_structure
from tilewright.plan.adapt import WIDE
from tilewright.plan.replay import Replay
from tilewright.precision import Precision
from tilewright.workload import Layer, Network

_REPLAY = "Give the workload and the sizes that it was made for."


class _Part(Document):
    """A result's figures are worked out anew, so only what they depend on is read."""

    model_config = ConfigDict(extra="ignore")


class _SavedLayer(_Part):
    name: str
    mapping: MappingEntry
    parts: dict[str, MappingEntry] = Field(default_factory=dict)
    macs: Whole | None = None
    elements: dict[str, Whole] = Field(default_factory=dict)
    bits: dict[str, Count] = Field(default_factory=dict)
    einsum: str | None = None
    loops: dict[str, Count] | None = None
    sparsity: dict[str, str] = Field(default_factory=dict)


class _Settings(_Part):
    size: dict[str, Count] = Field(default_factory=dict)
    bits: dict[str, Count] = Field(default_factory=dict)
    objective: Literal["edp", "energy", "latency"] | None = None
    schedule: Literal["layerwise", "resident", "fused"] | None = None
    phase: Literal["prefill", "decode"] | None = None
    chips: Count = 1
    split: dict[str, Count] = Field(default_factory=dict)
    sparsity: str = ""


class SavedResult(_Part):
    format: Format2 = 1
    arch: dict[str, object] = Field(default_factory=dict)
    settings: _Settings = Field(default_factory=_Settings)
    network: str = ""
    layers: list[_SavedLayer]
    groups: list[GroupEntry] = Field(default_factory=list)
    fetches_ahead: bool = False


class _SavedComparison(_Part):
    format: Format2 = 1
    results: list[SavedResult] = Field(min_length=1)


def is_result(data: object) -> bool:
    return isinstance(data, dict) and isinstance(data.get("results", data.get("layers")), list)


def read_result(data: object, source: Source, hardware: Hardware) -> SavedResult:
    """Of a comparison, the part for this accelerator."""
    if not (isinstance(data, dict) and "results" in data):
        return validate(SavedResult, data, source)
    results = validate(_SavedComparison, data, source).results
    if len({result.settings.phase for result in results}) > 1:
        raise UserError(f"{source} has both the prefill and the decode. Give a result that was made with --phase.")
    names = [str(result.arch.get("name")) for result in results]
    same = [result for result in results if result.arch == hardware_to_dict(hardware)]
    if not same and names.count(hardware.name) != 1:
        raise UserError(f"{source} compares {', '.join(names)}. Give one of those, unchanged, as --arch.")
    return same[0] if same else results[names.index(hardware.name)]


def replay_of(result: SavedResult, network: Network, hardware: Hardware) -> Replay:
    """Each mapping is checked against its layer."""
    layers = {layer.name: layer for layer in network.layers}
    mappings: dict[str, Constraints] = {}
    parts: dict[str, dict[str, Mapping]] = {}
    outdated: set[str] = set()
    widths: dict[str, Precision] = {}
    for saved in result.layers:
        # An einsum's layer has no name that its user chose.
        layer = network.layers[0] if len(layers) == len(result.layers) == 1 else layers.get(saved.name)
        if result.format == 1 and result.network == network.name and _is_outdated(saved, layer):
            outdated.add(saved.name)
            continue
        if layer is None:
            raise UserError(f"{network.name} has no layer {saved.name}. {suggestion(saved.name, layers)} {_REPLAY}")
        if layer.name in mappings:
            raise UserError(f"layer {layer.name} has two mappings. Keep one.")
        with located(f"layer {layer.name}"):
            _check_same(saved, layer)
            mappings[layer.name] = Constraints(mapping=mapping_from(saved.mapping))
            if result.format == 1 and (
                wide := [x.name for x in layer.operands.values() if _is_wide(network, x.tensor)]
            ):
                widths[layer.name] = Precision(**{name: saved.bits.get(name, 0) for name in wide}).over(layer.bits)
            parts[layer.name] = {part: mapping_from(entry) for part, entry in saved.parts.items()}
    tree = groups_from(result.groups, network)
    tiled = {place for group in tree for fused in group.fused() for place in fused.places}
    for name, constraints in mappings.items():
        if constraints.mapping and network.places[name] not in tiled:
            check_structure(layers[name], hardware, constraints.mapping)
    return Replay(
        mappings,
        tree=tree,
        parts=parts,
        outdated=frozenset(outdated),
        widths=widths,
        overlaps=result.fetches_ahead,
        objective=result.settings.objective,
    )


def _is_wide(network: Network, tensor: str) -> bool:
    return tensor in network.tensors and network.tensors[tensor].dtype == WIDE


def _is_outdated(saved: _SavedLayer, layer: Layer | None) -> bool:
    """Whether the same work has other loops since the graph has had views, or is now part of another layer."""
    if layer is None:
        return saved.macs == 0
    alike = saved.einsum == str(layer) and saved.loops == layer.sizes
    return not alike and saved.macs == layer.macs and (not layer.macs or saved.elements.get("O") == layer.elements("O"))


def _check_same(saved: _SavedLayer, layer: Layer) -> None:
    for loop, size in (saved.loops or {}).items():
        if size != (now := layer.sizes.get(loop, 1)):
            raise UserError(f"{loop} was {size:,} when it was mapped and is {now:,} here. {_REPLAY}")
    if saved.einsum not in (None, str(layer)):
        raise UserError(f"it was {saved.einsum} when it was mapped and is {layer} here. {_REPLAY}")
