"""The plan of a network on several chips: one chip's plan, with the energy and the accesses of them all."""

import math
from collections.abc import Callable
from dataclasses import replace

from tilewright.chips.meshes import Split, Splitter, fullest
from tilewright.chips.program import lifetimes, program_of
from tilewright.chips.stages import demands
from tilewright.cost import Accesses, Cost
from tilewright.errors import DoesNotFit, UserError
from tilewright.hardware import Hardware, Schedule
from tilewright.plan import Leaf, Plan
from tilewright.plan.mesh import Mesh, Spread, Wanted
from tilewright.plan.uses import Uses
from tilewright.units import format_size
from tilewright.workload import Network, Tensor
from tilewright.workload.body import COLLECTIVES

_ON_EACH_CHIP = (
    *("energy_pj", "mac_energy_pj", "hop_energy_pj", "fused_energy_pj", "vector_energy_pj"),
    *("parameter_bits", "spared_macs"),
)

Planner = Callable[[Network, Hardware], Plan]


def plan_chips(
    network: Network, hardware: Hardware, schedule: Schedule, wanted: Wanted, plan: Planner
) -> tuple[Plan, Spread | None]:
    """Split a network, and `plan` one chip's part. Raises DoesNotFit with the number of chips that would do."""
    _check_links(hardware, wanted.chips or 1)
    hardware = replace(hardware, chips=1)
    if wanted.chips == 1:
        try:
            return plan(network, hardware), None
        except DoesNotFit as error:
            if not hardware.links or (splitter := _splitter(network, hardware, schedule)).whole.fits:
                raise
            raise DoesNotFit(f"{error} {_advice(splitter, 1)}") from error
    splitter = _splitter(network, hardware, schedule)
    split = _chosen(splitter, wanted)
    if not split.fits:
        above = 0 if wanted.split else split.spread.mesh.chips
        raise DoesNotFit(f"{_lack(network, split)} {_advice(splitter, above)}")
    mesh, macs = split.spread.mesh, {layer.name: layer.macs for layer in network.layers}
    network = replace(network, notes=(*network.notes, *_unused(network, wanted, split)))
    own = plan(_local_network(network, split), _with_room_of(hardware, mesh.stages))
    leaves = tuple(leaf._replace(cost=_of_all(leaf, mesh, macs.get(leaf.layer.name, 0))) for leaf in own.layers)
    return replace(own, hardware=replace(hardware, chips=mesh.chips), layers=leaves), split.spread


def on_one_chip(network: Network, hardware: Hardware, schedule: Schedule) -> Spread:
    return Spread(demands=demands(program_of(Uses(network, hardware), schedule), hardware))


def _splitter(network: Network, hardware: Hardware, schedule: Schedule) -> Splitter:
    return Splitter(program_of(Uses(network, hardware), schedule), network.outputs, hardware)


def _check_links(hardware: Hardware, chips: int) -> None:
    if chips > 1 and not hardware.links:
        raise UserError(
            f"{hardware.name} has no links, so it cannot be one of {chips:,} chips. "
            "Add `links` to its file; `tilewright show h100` has an example."
        )
    if chips > (most := max((link.chips for link in hardware.links), default=1)):
        raise UserError(f"The links of {hardware.name} join at most {most:,} chips, not {chips:,}. Use fewer.")


def _chosen(splitter: Splitter, wanted: Wanted) -> Split:
    if pinned := dict(wanted.split):
        kinds = [kind for kind in ("data", "expert", "tensor") if pinned.get(kind, 1) > 1]
        stages = pinned.get("pipeline", 1)
        if stages > len(splitter.whole.calls):
            raise UserError(f"--split: {len(splitter.whole.calls):,} layers cannot fill {stages:,} stages. Use fewer.")
        return splitter.fitted(Mesh(stages, tuple(pinned[kind] for kind in kinds)), kinds)
    return splitter.best(wanted.chips) if wanted.chips else splitter.fewest() or splitter.whole


def _unused(network: Network, wanted: Wanted, split: Split) -> list[str]:
    used = {"pipeline", *(kind for kinds in split.spread.kinds for kind in kinds)}
    return [
        f"--split {kind}={size} divides no layer of {network.name}, so the search shared out the work in its own way."
        for kind, size in wanted.split
        if size > 1 and kind not in used
    ]


def _lack(network: Network, split: Split) -> str:
    demand = fullest(split)
    tenants = {"weights": demand.weights, "caches": demand.caches, "activations": demand.activations}
    parts = ", ".join(f"{name} {format_size(bits)}" for name, bits in tenants.items() if bits)
    return (
        f"{demand.memory} holds {format_size(demand.size_bits or 0)}; on {split.spread.mesh.chips:,} chips "
        f"{network.name} needs {format_size(demand.bits)} on each ({parts})."
    )


def _advice(splitter: Splitter, above: int) -> str:
    if enough := splitter.fewest(above):
        chips = enough.spread.mesh.chips
        return f"It needs {chips:,} chips: give --chips {chips}."
    return "No number of chips that the links join holds it. Give smaller sizes with --size, or fewer --bits."


def _local_network(network: Network, split: Split) -> Network:
    tensors = {}
    for name, (_, _, stored) in lifetimes(split.calls).items():
        known = network.tensors.get(name) or Tensor((), stored.role)
        whole = math.prod(known.shape) == stored.elements and name in network.tensors
        tensors[name] = known if whole else replace(known, shape=(stored.elements,), values=None)
    layers = tuple(call.built() for call in split.calls)
    return Network(network.name, layers, tensors, network.inputs, split.results, network.not_modelled, network.notes)


def _with_room_of(hardware: Hardware, stages: int) -> Hardware:
    """The stages run in turn, so they are planned as one chip that has all their outermost memories."""
    homes = {hardware.levels(operand)[-1].name for operand in "WIO"}
    memories = (
        replace(x, size_bits=x.size_bits * stages) if x.name in homes and x.size_bits else x for x in hardware.memories
    )
    return replace(hardware, memories=tuple(memories), chips=1)


def _of_all(leaf: Leaf, mesh: Mesh, macs: int) -> Cost:
    """Work that several chips repeat costs energy on each, but its MACs count once."""
    cost, chips = leaf.cost, mesh.stage_chips
    on_links = leaf.layer.body.function in COLLECTIVES and not cost.bottleneck.endswith("bandwidth")
    levels = (
        x._replace(
            accesses=Accesses(*(count * chips for count in x.accesses)),
            spared=Accesses(*(count * chips for count in x.spared)),
            energy_pj=x.energy_pj * chips,
            moved_bits=x.moved_bits * chips,
        )
        for x in cost.levels
    )
    return replace(
        cost,
        macs=macs,
        levels=tuple(levels),
        hops={operand: hops * chips for operand, hops in cost.hops.items()},
        utilisation=cost.utilisation / mesh.stages,
        macro_energy_pj={name: pj * chips for name, pj in cost.macro_energy_pj.items()},
        bottleneck=cost.unit if on_links else cost.bottleneck,
        **{name: getattr(cost, name) * chips for name in _ON_EACH_CHIP},
    )
