"""The places where a layer can run, each as a plain request: its unit, and its groups apart or packed."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from tilewright.cost import estimate
from tilewright.errors import UserError
from tilewright.hardware import Hardware, Unroll
from tilewright.mapping import Constraints, Mapping, Ordered, Residence, packings, placed, unit_for
from tilewright.mapping.placement import is_plain, within
from tilewright.plan import Leaf
from tilewright.search.request import Request
from tilewright.workload import Layer


class Variant(NamedTuple):
    """`request` is about the placed layer; `residence` is the one that was asked for."""

    request: Request
    residence: Residence
    unit: str = ""
    packed: int = 1

    def mapping(self, found: Mapping) -> Mapping:
        """An answer to `request`, as a mapping of the layer that was asked about."""
        return replace(found, residence=self.residence, unit=self.unit, packed=self.packed)


def variants(request: Request) -> list[Variant]:
    """The best of these answers the request. Loops that are pinned by name keep the sizes that the user saw."""
    layer, hardware, constraints = request.layer, request.hardware, request.constraints
    unit = unit_for(layer, hardware)
    counts = (1,) if constraints.spatial or constraints.order else packings(layer, hardware)
    if constraints.mapping or not (unit or len(counts) > 1 or not is_plain(layer, hardware)):
        return [Variant(request, request.residence)]
    found = []
    for packed in counts:
        plain, array = placed(layer, hardware, unit, packed)
        own = _whole_rows(plain, array, _off_the_array(constraints, hardware, array))
        asked = replace(
            request, layer=plain, hardware=array, constraints=own, residence=within(request.residence, array)
        )
        found.append(Variant(asked, request.residence, unit, packed))
    return found


def _off_the_array(constraints: Constraints, hardware: Hardware, array: Hardware) -> Constraints:
    """Rules for the MAC array's axes say nothing about a vector unit."""
    absent = {axis.name for axis in hardware.axes} - {axis.name for axis in array.axes}
    return replace(constraints, spatial=tuple(pair for pair in constraints.spatial if pair[0] not in absent))


def _whole_rows(layer: Layer, array: Hardware, constraints: Constraints) -> Constraints:
    """A row is finished before the next begins, and lanes take several only if they hold them whole."""
    if not layer.row or constraints.spatial or constraints.order:
        return constraints
    order = (Ordered(layer.row),)
    if not array.stands_for:
        return Constraints(order=order)
    lanes = array.axes[0]
    rows = max(1, lanes.size // layer.sizes[layer.row])
    others = [Unroll(loop, rows) for loop, size in layer.loops if loop != layer.row and size > 1 and rows > 1]
    return Constraints(((lanes.name, (Unroll(layer.row), *others)),), order)


def best_variant(request: Request, answers: Sequence[tuple[Variant, Leaf | UserError]]) -> Leaf | UserError:
    """The best of the answers to a request's variants, with a gap that covers them all, or else the first error."""
    leaves = [(variant, leaf) for variant, leaf in answers if isinstance(leaf, Leaf)]
    if not leaves:
        return answers[0][1]
    ranks = [request.rank(leaf.cost.energy_pj, leaf.cost.cycles) for _, leaf in leaves]
    variant, best = leaves[ranks.index(min(ranks))]
    if variant.request is request:
        return best
    mapping, gap = variant.mapping(best.mapping), best.gap
    if gap is not None and len(leaves) > 1 and (value := min(ranks)[0]):
        gap = max(value / rank[0] * (1 + (leaf.gap or 0.0)) - 1 for rank, (_, leaf) in zip(ranks, leaves, strict=True))
    cost = estimate(request.layer, request.hardware, mapping) if variant.unit or variant.packed > 1 else best.cost
    return Leaf(request.layer, mapping, cost, gap, sum(leaf.priced for _, leaf in leaves))


def over_variants(
    requests: Sequence[Request], solve: Callable[[list[Request]], Sequence[Leaf | UserError]]
) -> list[Leaf | UserError]:
    """Answer requests with a solver that knows only plain ones. It is called once, for all their variants."""
    ways = [variants(request) for request in requests]
    answers = iter(solve([variant.request for own in ways for variant in own]))
    return [best_variant(x, [(way, next(answers)) for way in own]) for x, own in zip(requests, ways, strict=True)]
