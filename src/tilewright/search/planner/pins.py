"""The groups that users pin or forbid, and the reason when no plan is left."""

from collections import Counter

from tilewright.errors import UserError, listing
from tilewright.hardware import Schedule
from tilewright.mapping import PinnedGroup, Rules
from tilewright.plan import Group
from tilewright.plan.fusion import Fuser
from tilewright.plan.tree import SharedLoop
from tilewright.search.planner.candidates import tiles_of
from tilewright.search.planner.edges import Alone, Fused
from tilewright.search.planner.graph import Graph
from tilewright.search.planner.spans import Span, Spans
from tilewright.workload import Network

Pins = dict[range, PinnedGroup]


def pinned_spans(fuser: Fuser, rules: Rules) -> Pins:
    """A pin covers the layers from the first that it names to the last."""
    pins: Pins = {}
    for pin in rules.groups:
        named = [fuser.uses.network.places[name] for name in pin.layers]
        places = range(min(named), max(named) + 1)
        if shared := [x for x in places for other in pins if x in other]:
            raise UserError(f"Two pinned groups have the layer {fuser.layers[shared[0]].name}. Leave it to one.")
        if names := _forbidding(fuser.uses.network, rules, places):
            raise UserError(f"A pinned group has {listing(names)}, which the constraints keep apart. Drop one rule.")
        _smallest(fuser, places, pin)
        pins[places] = pin
    return pins


def allowed_spans(finder: Spans, rules: Rules, pins: Pins) -> list[Span]:
    uses = finder.uses
    taken = {place for places in pins for place in places}

    def is_allowed(places: range) -> bool:
        forbidden = _forbidding(uses.network, rules, places)
        attention = len(places) == 3 and uses.layers[places[1]].logits is not None
        only_attention = uses.hardware.fusion == "attention" or any(uses.layers[place].mask for place in places)
        return not forbidden and taken.isdisjoint(places) and (attention or not only_attention)

    return [*(span for span in finder.worth_fusing() if is_allowed(span.places)), *map(finder.span, pins)]


def _forbidding(network: Network, rules: Rules, places: range) -> list[str]:
    """The layers among these that a rule keeps apart."""
    for names in map(dict.fromkeys, rules.apart):
        if len(within := [name for name in names if network.places[name] in places]) >= min(2, len(names)):
            return within
    return []


def refusal(graph: Graph, pins: Pins, schedule: Schedule) -> UserError:
    """Why no path gets past some layer."""
    place, fuser = graph.dead_end(), graph.shop.bare.fuser
    places = next((x for x in pins if place in x), range(place, place + 1))
    edges = [graph.edges[step.edge] for step in graph.steps if step.places == places and not step.resident]
    if not edges and (demand := graph.footprint.overflow(places)):
        return graph.footprint.refusal(
            demand, "Keep tiles of them on the chip with --fuse" * (schedule is not Schedule.FUSED)
        )
    if places in pins:
        graph.shop.pricer.check_room(fuser.fusion(_smallest(fuser, places, pins[places]), {}, Counter()))
    errors = (x.family.error if isinstance(x, Alone) else x.error if isinstance(x, Fused) else None for x in edges)
    return next(filter(None, errors), UserError(f"No plan leaves room for {fuser.layers[place].name}. Pin less."))


def _smallest(fuser: Fuser, places: range, pin: PinnedGroup) -> Group:
    """The pinned group with its smallest buffers. Raises a UserError if it cannot run in any room."""
    last = fuser.layers[places[-1]]
    loops = [x for x in fuser.sharings(places[-1]) if pin.loop in ("", x.split.loop)]
    if last.opaque or not loops:
        cause = f"needs all of {last.reads[0].tensor} at once" if last.opaque else f"has no loop {pin.loop} to share"
        raise UserError(
            f"A pinned group ends with {last.name} ({last.op}), which {cause}. Its loops are {', '.join(last.sizes)}."
        )
    errors, fusions = [], []
    for sharing in sorted(loops, key=lambda x: x.first):
        tiles = tiles_of(sharing, places) if sharing.first <= places.start else []
        loop = SharedLoop(sharing.split, pin.tile or min(tiles, default=1), bool(pin.recomputed))
        try:
            fusions.append(fuser.fusion(Group(tuple(places), loop=loop), {}, Counter()))
        except UserError as error:
            errors.append(error)
    if not fusions:
        raise errors[0]
    return min(fusions, key=lambda x: sum(buffer.bits for buffer in x.buffers)).group
