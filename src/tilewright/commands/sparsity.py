"""`--sparsity`: reading it, giving it to a network, and saying what an accelerator makes of it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from tilewright.errors import UserError, located, suggestion
from tilewright.formats.saved import SavedResult
from tilewright.hardware import Hardware
from tilewright.hardware.zeros import follows
from tilewright.mapping import route
from tilewright.mapping.sparse import spared_operands, storage_in
from tilewright.sparsity import Density, Sparsity, parse_density
from tilewright.workload import Layer, Network
from tilewright.workload.pruning import with_sparsity

Densities = Sparsity | Mapping[str, Any] | str | list[str] | tuple[str, ...] | None
MEASURED = "measured"


class Asked(NamedTuple):
    """The densities that are `given` win over those that are measured, and both over the workload's own."""

    given: Sparsity = Sparsity()
    measured: bool = False

    def __str__(self) -> str:
        return ",".join(filter(None, (MEASURED * self.measured, str(self.given))))


def parse_sparsity(sparsity: Densities) -> Asked:
    """`"W=2:4,I=0.5"`, `{"W": "2:4", "I": 0.5}`, `"measured"`, or several such texts."""
    if isinstance(sparsity, Sparsity):
        sparsity = {operand: density for operand, density in sparsity._asdict().items() if density}
    if isinstance(sparsity, Mapping):
        items = [f"{name}={value}" for name, value in sparsity.items()]
    else:
        items = ",".join([sparsity] if isinstance(sparsity, str) else sparsity or ()).split(",")
    items = [item.strip() for item in items if item.strip()]
    given: dict[str, Density] = {}
    for item in (item for item in items if item.lower() != MEASURED):
        name, _, text = (part.strip() for part in item.rpartition("="))
        if not name:
            raise UserError(
                f'--sparsity: cannot read "{item}". Name the operand, as in W=2:4,I=0.5 with a point in each number, '
                f"or give {MEASURED}."
            )
        if name.upper() not in Sparsity._fields:
            raise UserError(f"--sparsity: {name} is no operand. {suggestion(name, Sparsity._fields)}")
        with located(f"--sparsity {name}"):
            density = parse_density(text)
            if given.setdefault(name.upper(), density) != density:
                raise UserError(f"it is given as {given[name.upper()]} and as {density}. Keep one.")
    return Asked(Sparsity(**given), MEASURED in map(str.lower, items))


def sparsified(network: Network, asked: Asked, input: Any = None) -> Network:
    """`input` is what `simulate` takes, and is only for measuring."""
    if input is not None and not asked.measured:
        raise UserError(f"--input is for measuring the activations' zeros. Add --sparsity {MEASURED}, or leave it out.")
    if asked.measured:
        from tilewright.workload.measure import measured

        network = measured(network, None if input is None else _feed(network, input))
        if input is None and not asked.given.I:
            note = "Only the weights' zeros are measured. Give --input to measure the activations' too."
            network = replace(network, notes=(*network.notes, note))
    return with_sparsity(network, asked.given)


def _feed(network: Network, input: Any) -> dict[str, Any]:
    from tilewright.tpu.arrays import load_arrays
    from tilewright.tpu.feeds import by_name

    views = network.input_views
    feed = by_name(load_arrays(input), list(views))
    for name, values in feed.items():
        if values.shape != views[name].shape or values.dtype.kind not in "biuf":
            raise UserError(
                f"The input {name} must be numbers in the shape {list(views[name].shape)}, and the array is "
                f"{values.dtype} in {list(values.shape)}. Reshape it, or give the model's sizes with --size."
            )
    return feed


def restored(network: Network, result: SavedResult | None, asked: Asked) -> tuple[Network, Asked]:
    """The network with the densities that a result was made with, under those that are asked now."""
    earlier = parse_sparsity(result.settings.sparsity if result else None)
    if result and earlier.measured:
        saved = {layer.name: parse_sparsity(layer.sparsity).given for layer in result.layers}
        seen = {name: Sparsity(*(x and x._replace(measured=True) for x in own)) for name, own in saved.items()}
        layers = (replace(layer, sparsity=seen.get(layer.name, layer.sparsity)) for layer in network.layers)
        network = replace(network, layers=tuple(layers))
    given = Sparsity(*(now or then for now, then in zip(asked.given, earlier.given, strict=True)))
    return sparsified(network, Asked(given, asked.measured)), Asked(given, asked.measured or earlier.measured)


def checked_for(network: Network, hardware: Hardware) -> Network:
    """The network with notes on the zeros that go unused. Raises a UserError if a format cannot hold a density."""
    unused: dict[str, list[bool]] = {}
    for layer in (layer for layer in network.layers if layer.is_product and any(layer.sparsity)):
        for operand in (x for x in layer.operands if layer.sparsity.of(x).sparse):
            for problem in _misfits(layer, hardware, operand):
                raise UserError(f"Layer {layer.name}: {problem}")
            unused.setdefault(operand, []).append(not _is_used(layer, hardware, operand))
    # A product's outputs are the next one's inputs, which are spoken of anyway.
    named = [x for x in "WIO" if any(unused.get(x, ())) and not (x == "O" and "I" in unused)]
    notes = [
        f"{hardware.name} has no format, gating or skipping that gains from the zeros of {operand}"
        + ("" if all(unused[operand]) else f" in {sum(unused[operand])} of {len(unused[operand])} sparse layers")
        + f", so {operand} runs dense."
        for operand in named
    ]
    return replace(network, notes=(*network.notes, *notes)) if notes else network


def refuse_in_simulation(network: Network, hardware: Hardware) -> None:
    for layer in (layer for layer in network.layers if any(layer.sparsity)):
        if any(layer.sparsity.of(x).sparse and _is_used(layer, hardware, x) for x in layer.operands):
            raise UserError(
                f"Layer {layer.name} is sparse and {hardware.name} gains from that, but the simulated array is dense. "
                "Price it with `map`, and run its zeros with `evaluate --execute`."
            )


def _misfits(layer: Layer, hardware: Hardware, operand: str) -> Iterator[str]:
    density = layer.sparsity.of(operand)
    encodings = ((x.memory.name, x.memory.encoding(x.travels_as)) for x in route(layer, hardware, operand))
    wanted = [(f"{name} stores", x.pattern) for name, x in encodings if x and x.kind == "pattern"]
    if hardware.zeros.pattern and operand in hardware.zeros.skips:
        wanted.append(("MAC units skip", hardware.zeros.pattern))
    for what, pattern in wanted:
        if not density.measured and not follows(density, pattern):
            has = density if density.group else f"a density of {density} without a pattern"
            yield (
                f"{hardware.name}'s {what} {operand} only as {pattern}, which cannot hold {has}. "
                f"Give --sparsity {operand}={pattern}, or {operand}=1 to run it dense."
            )


def _is_used(layer: Layer, hardware: Hardware, operand: str) -> bool:
    stored = (storage_in(layer, hardware, operand, x.memory.name) for x in route(layer, hardware, operand))
    leads = any(operand in sparing.leaders for memory in hardware.memories for sparing in memory.sparing)
    return leads or operand in spared_operands(layer, hardware) or any(x.compressed for x in stored)
