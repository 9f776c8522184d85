"""The price of one cut: the only place where traffic becomes energy and time."""

import math
from typing import NamedTuple

from tilewright.cost.traffic import Moved, Nest, Side, block, held, moved, summed
from tilewright.cost.windows import Slide, apart, fresh, tiled

# Quotients that are whole numbers on paper can come out a hair above them in floating point.
ROUNDING = 1 - 1e-13


class Link(NamedTuple):
    """A port as one flow uses it. The MAC units have none: their `port` is -1."""

    port: int = -1
    word_bits: int = 1
    word_pj: float = 0.0
    width_bits: int = 1
    access_cycles: float = 0.0
    block: int = 1
    cluster: int = 1

    def scaled(self, share: float) -> "Link":
        return self._replace(word_pj=self.word_pj * share, access_cycles=self.access_cycles * share)


class Boundary(NamedTuple):
    """An operand between a child and a parent. Inputs use only the first two links; `back` is for partial sums."""

    child_link: Link
    parent_link: Link
    child_back: Link
    parent_back: Link
    child: int  # this and the next three number sides
    parent: int
    source: int  # the children that one read reaches; the parent again if all its axes multicast
    group: int  # the children along the systolic axes; the child again if nothing hops
    bits: int
    child_bits: float  # this and the next: what an input or a finished output takes on average, in each side's format
    parent_bits: float
    partial_bits: int
    passing: float  # at the MACs, the share of the points at which zeros do not spare the parent its access
    skips: bool  # and whether a spared access takes no time either
    reduction: int  # the loops that outputs are summed over; none for an input
    skips_first_read: bool
    packs_sums: bool
    is_output: bool
    at_macs: bool
    under_home: bool
    holding_bits: float  # at the MACs, an input stays put if the parent's tile is no larger
    holding_axes: int  # or if units along these axes share it
    shares_window: bool
    shares_overlaps: bool  # one read serves all the windows that hold its element, not only equal ones
    shares_diagonals: bool  # and otherwise it serves the equal ones
    latency_cycles: int
    hop_pj_per_bit: float
    fold_steps: float  # the fill and drain of one fold, in steps: skipping saves folds as it saves steps
    finishing_cycles: float  # that the vector unit takes, if a product's epilogue is done here
    trailing_cycles: float  # under an input's home, what the outputs take to reach theirs if that is by another port
    overlaps_step: bool  # a single buffer's transfer begins during the last step of its period
    delays_weights: bool  # this and the next: its first transfer lies on the path of that input's first fetches
    delays_inputs: bool

    @property
    def ports(self) -> tuple[int, int, int, int]:
        """The child's and then the parent's, each on the main way and on the way back."""
        return self.child_link.port, self.child_back.port, self.parent_link.port, self.parent_back.port


class Flux(NamedTuple):
    """One side of a boundary: elements and busy cycles on the main way and on the way back."""

    elements: int
    returned: int
    energy_pj: float
    cycles: float
    back_cycles: float


class Price(NamedTuple):
    child: Flux
    parent: Flux
    finished: bool
    hops: int
    hop_energy_pj: float
    fill_cycles: float
    periods: float
    tiles: float  # the distinct ones among them
    step_cycles: float  # that the array takes for all of them
    uneven_cycles: float  # the same if none can end before a tile has come; 0 if they are equally long


def round_up(value: float) -> float:
    return -(-value * ROUNDING // 1) if value > 2.0**52 else float(math.ceil(value * ROUNDING))


def whole(traffic: Moved, bits: float, unit_bits: int) -> float:
    """The units, words or accesses, that the traffic takes when each transfer is rounded up to whole ones."""
    units = traffic.elements * bits / unit_bits
    if traffic.elements == 0 or unit_bits == 1 or (unit_bits <= bits and int(bits / unit_bits) * unit_bits == bits):
        return units
    return traffic.transfers * round_up(units / traffic.transfers)


def paid(link: Link, words: float, instances: int) -> float:
    """The energy of the words that all instances move in a layer."""
    if link.block > 1 or link.cluster > 1:
        blocks, clusters = round_up(words / instances / link.block), -(-instances // link.cluster)
        words = blocks * link.block * clusters * link.cluster
    return words * link.word_pj


def stays_put(nest: Nest, boundary: Boundary) -> bool:
    """Whether the cut slides over irrelevant loops, given the innermost tile."""
    relevant = nest.sides[boundary.child].relevant
    for axis in range(nest.axis_count if boundary.holding_axes else 0):
        for d in range(nest.dim_count):
            if boundary.holding_axes >> axis & 1 and not relevant >> d & 1 and nest.unrolled[d][axis] > 1:
                return True
    return not boundary.at_macs or held(nest, nest.sides[boundary.parent]) * boundary.bits <= boundary.holding_bits


def leaves_narrow(nest: Nest, boundary: Boundary) -> bool:
    """Whether outputs that reach the parent finished are so in the children too, and not still to be added up."""
    return boundary.packs_sums or summed(nest, nest.sides[boundary.child], boundary.reduction, False)


def unspared(nest: Nest, boundary: Boundary) -> float:
    """The share of the parent's accesses for the MACs that zeros leave.

    An access that several units share is always made. An input that can stay put does so, unless reading it for each
    of the steps that need it takes fewer.
    """
    steps = steps_held(nest, nest.sides[boundary.source])
    return min(1.0, boundary.passing * steps) if is_private(nest, boundary) else 1.0


def is_private(nest: Nest, boundary: Boundary) -> bool:
    side = nest.sides[boundary.source]
    for d in range(nest.dim_count):
        if not side.relevant >> d & 1 and side.shares[d].served > 1:
            return False
    for w in range(nest.window_count if side.in_windows else 0):
        if side.shares[nest.windows[w].outer].served > 1 and side.shares[nest.windows[w].taps].served > 1:
            return False
    return True


def steps_held(nest: Nest, side: Side) -> float:
    """The steps that one fetch serves on average, where each unit fetches for itself."""
    steps = 1.0
    for d in range(nest.dim_count):
        if not side.relevant >> d & 1 and nest.dims[d].tile > 1:
            steps *= side.shares[d].size / (nest.dims[d].positions * side.shares[d].copies)
    return steps


def thinned(side: Flux, share: float, skips: bool) -> Flux:
    time = share if skips else 1.0
    return Flux(side.elements, side.returned, side.energy_pj * share, side.cycles * time, side.back_cycles * time)


def price(nest: Nest, boundary: Boundary, along: int, run: int) -> Price:
    """The cut at the nest's tile. If `run` is above 1, its window slides that many steps along loop `along`."""
    child_side, parent_side = nest.sides[boundary.child], nest.sides[boundary.parent]
    finished = summed(nest, parent_side, boundary.reduction, True)
    bits = boundary.parent_bits if finished else boundary.partial_bits
    child_bits = boundary.child_bits if finished and leaves_narrow(nest, boundary) else boundary.partial_bits

    below = fetched(nest, boundary, child_side, along, run, False)
    above = fetched(nest, boundary, nest.sides[boundary.source], along, run, boundary.shares_window)
    if boundary.source != boundary.parent:
        above = Moved(above.elements, above.transfers, above.first, moved(nest, parent_side).instances)
    hops = 0 * below.elements
    if boundary.group != boundary.child:
        group = fetched(nest, boundary, nest.sides[boundary.group], along, run, boundary.shares_window)
        hops = below.elements - group.elements
    child = flux(boundary, boundary.child_link, boundary.child_back, below, child_bits, finished, child_side.instances)
    parent = flux(boundary, boundary.parent_link, boundary.parent_back, above, bits, finished, parent_side.instances)
    if boundary.passing < 1:
        parent = thinned(parent, unspared(nest, boundary), boundary.skips)

    periods = tiles = steps = 1.0
    for d in range(0 if boundary.at_macs else nest.dim_count):
        periods, steps = periods * nest.dims[d].positions, steps * nest.dims[d].steps
        tiles *= nest.dims[d].positions if child_side.relevant >> d & 1 else 1
    hop_energy_pj = hops * child_bits * boundary.hop_pj_per_bit
    fill = round_up(periods * boundary.fold_steps * nest.step_cycles) if boundary.fold_steps else 0.0
    steps, transfers = steps * nest.step_cycles, max(child.cycles, parent.cycles)
    uneven = 0.0 if boundary.at_macs else uneven_cycles(nest, ~child_side.relevant, steps, transfers)
    return Price(child, parent, finished, hops, hop_energy_pj, fill, periods, tiles, steps, uneven)


def uneven_cycles(nest: Nest, irrelevant: int, steps: float, transfers: float) -> float:
    """The sum over all periods of the longer of its steps and a transfer, given the cycles of all steps and transfers.

    A short last tile along an irrelevant loop makes a period shorter, but not its transfer.
    """
    ragged = 0
    for d in range(nest.dim_count):
        if irrelevant >> d & 1 and nest.dims[d].positions > 1 and nest.dims[d].steps % nest.dims[d].tile:
            ragged |= 1 << d
    total, short = 0.0, ragged
    while ragged:
        own_steps, own_transfers = steps, transfers
        for d in range(nest.dim_count):
            if ragged >> d & 1:
                dim = nest.dims[d]
                last = dim.steps % dim.tile
                own_steps *= (last if short >> d & 1 else dim.steps - last) / dim.steps
                own_transfers *= (1 if short >> d & 1 else dim.positions - 1) / dim.positions
        total += max(own_steps, own_transfers)
        if short == 0:
            break
        short = short - 1 & ragged
    return total


def fetched(nest: Nest, boundary: Boundary, side: Side, along: int, run: int, shared: bool) -> Moved:
    """A side's traffic, less what a sliding window keeps and with the overlaps that are read once for each window."""
    traffic = moved(nest, side)
    elements = traffic.elements
    for w in range(nest.window_count if side.in_windows and (run > 1 or not boundary.shares_overlaps) else 0):
        window = nest.windows[w]
        slides = run > 1 and (along == window.outer or along == window.taps)
        child, group = block(nest, nest.sides[boundary.child], window), block(nest, side, window)
        points = child.outputs * child.taps
        separate = not boundary.shares_overlaps and boundary.shares_diagonals < points < group.outputs * group.taps
        if elements and (slides or separate):
            step = block(nest, nest.sides[boundary.parent], window)
            slide = Slide(child, group, step, along == window.taps, run if slides else 1, shared)
            elements //= tiled(window, group)[0]
            elements *= apart(window, slide, boundary.shares_diagonals) if separate else fresh(window, slide)
    return Moved(elements, traffic.transfers, traffic.first, traffic.instances)


def flux(
    boundary: Boundary, link: Link, back: Link, traffic: Moved, bits: float, finished: bool, instances: int
) -> Flux:
    returned = traffic.elements - (traffic.first if boundary.skips_first_read else 0) if not finished else 0
    if link.port < 0:
        return Flux(traffic.elements, returned, 0.0, 0.0, 0.0)
    energy_pj = paid(link, whole(traffic, bits, link.word_bits), instances)
    cycles = whole(traffic, bits, link.width_bits) * link.access_cycles / traffic.instances
    back_cycles = 0.0
    if returned:
        share = returned / traffic.elements
        energy_pj += paid(back, share * whole(traffic, bits, back.word_bits), instances)
        back_cycles = share * whole(traffic, bits, back.width_bits) * back.access_cycles / traffic.instances
    return Flux(traffic.elements, returned, energy_pj, cycles, back_cycles)
