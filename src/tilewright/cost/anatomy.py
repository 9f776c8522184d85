"""A layer on an accelerator, taken apart into the numbered loops, sides and boundaries that the formulas use."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache

from tilewright.cost.boundary import Boundary, Link
from tilewright.cost.traffic import Dim, Share, Side
from tilewright.cost.zeros import arithmetic_of, passing_share
from tilewright.errors import UserError
from tilewright.hardware import Flow, Hardware
from tilewright.hardware.estimates import mac_energy_pj
from tilewright.mapping import Level, Residence, precision_of, route, vector_work
from tilewright.mapping.sparse import Storage, storage
from tilewright.mapping.work import finishes_between
from tilewright.workload import Index, Layer
from tilewright.workload.windows import Window, distinct

_NO_LINK = Link()


class Anatomy:
    """A `Nest` whose sides and boundaries are made as they are asked for. Loops of size 1 are left out."""

    def __init__(self, layer: Layer, hardware: Hardware, residence: Residence) -> None:
        self.layer, self.hardware = layer, hardware
        self.bits = precision_of(layer, hardware)
        self.routes = {operand: route(layer, hardware, operand, residence) for operand in layer.operands}
        self.loops = [name for name, size in layer.loops if size > 1]
        self.axes = [axis.name for axis in hardware.axes]
        self.ports, self._links = _wiring(hardware)
        self.systolic = frozenset(axis.name for axis in hardware.axes if axis.systolic)
        self.unicast = frozenset(axis.name for axis in hardware.axes if not axis.multicast)
        self.arithmetic = arithmetic_of(layer, hardware, mac_energy_pj(hardware, self.bits), self.bits.I)
        # Until there is an unrolling, these are the least that any has.
        self.step_cycles, self.mac_energy_pj = self.arithmetic.least_step_cycles, self.arithmetic.least_energy_pj
        self.vector_cycles, self.vector_energy_pj = vector_work(layer, hardware, hardware.stands_for)
        self.systolic_axes = _mask(self.axes, self.systolic)
        self.dims: Sequence[Dim] = [*(Dim(layer.sizes[name]) for name in self.loops), Dim(1)]
        self.windows: Sequence[Window] = [self._window(index) for index in layer.windows(layer.windowed)]
        self.unrolled: Sequence[Sequence[int]] = [[1] * len(self.axes) for _ in self.dims]
        self.dim_count, self.window_count, self.axis_count = len(self.loops), len(self.windows), len(self.axes)
        self.relevant = {name: _mask(self.loops, operand.loops) for name, operand in layer.operands.items()}
        self.in_windows = _mask(self.loops, [loop for index in layer.windows(layer.windowed) for loop in index.loops])
        self.side_by_side = "W" in self.routes and not self._fetch_ports("W") & self._fetch_ports("I")
        self.sides: Sequence[Side] = ()
        self._side_numbers: dict[tuple[str, frozenset[str], bool], int] = {}

    @property
    def fills_once(self) -> bool:
        return not any(memory.folds for memory in self.hardware.memories)

    @property
    def fixed_energy_pj(self) -> float:
        """What one repeat takes whatever its temporal loops."""
        return self.mac_energy_pj + self.vector_energy_pj + self.fused_energy_pj

    @property
    def parameter_bits(self) -> int:
        return sum(view.elements for view in self.layer.parameters) * self.bits.W

    @property
    def fused_energy_pj(self) -> float:
        """Fused operators read their parameters once, from the weights' home."""
        if not (bits := self.parameter_bits):
            return 0.0
        link = self.link(route(self.layer, self.hardware, "W")[-1], Flow.READ_DOWN)
        return math.ceil(bits / link.word_bits) * link.word_pj

    def storage(self, operand: str, level: Level | None) -> Storage:
        """The MAC units hold their values dense. The scales of groups of weights count in the outermost memory."""
        if operand == "W" and self.layer.scale_bits and level and level.memory is self.hardware.levels("W")[-1]:
            stored = storage(self.layer, operand, level.memory.encoding("W"), self.bits.W, self.hardware.confidence)
            return stored.with_scales(self.layer.scale_bits)
        encoding = level.memory.encoding(level.travels_as) if level and level.memory.formats else None
        return storage(self.layer, operand, encoding, self.bits.of(operand), self.hardware.confidence)

    def sparing(self, operand: str, level: Level) -> tuple[float, bool]:
        """A boundary's `passing` and `skips`, where this level feeds the MAC units."""
        for spared, leaders, skips in level.memory.sparing:
            if spared == level.travels_as:
                return passing_share(self.layer, leaders, operand), skips
        return 1.0, False

    def side(self, operand: str, served: frozenset[str], padded: bool = False) -> int:
        key = (operand, served, padded)
        if key not in self._side_numbers:
            units = [axis for axis in self.hardware.axes if axis.systolic and padded]
            side = Side(
                relevant=self.relevant[operand],
                # The dummy loop's bit marks a windowed operand even when none of its loops moves.
                in_windows=self.in_windows | 1 << self.dim_count if self._has_windows(operand) else 0,
                axes=_mask(self.axes, served),
                padded_units=math.prod(axis.size for axis in units) if padded else 0,
                padded_served=math.prod(axis.size for axis in units if axis.name in served),
                instances=1,
                shares=[Share() for _ in self.dims],
            )
            self._side_numbers[key] = len(self.sides)
            self.sides = (*self.sides, side)
        return self._side_numbers[key]

    def holder(self, operand: str, level: Level) -> int:
        """The side whose tile takes room in a level."""
        return self.side(operand, level.served, self._padded(operand, level))

    def boundary(self, operand: str, child: Level | None, parent: Level) -> Boundary:
        """The operand's boundary under `parent`. Without a child, the MAC units are below it."""
        counting, output = self.hardware.counting, operand == "O"
        below = child.served if child else frozenset()
        padded = child is not None and self._padded(operand, child)
        overlapping = self._overlapping_outputs() if output else 0
        down = (self.link(child, Flow.WRITE_FROM_ABOVE), self.link(parent, Flow.READ_DOWN))
        up = (self.link(child, Flow.READ_UP), self.link(parent, Flow.WRITE_FROM_BELOW)) if output else down
        passing, skips = (1.0, False) if child else self.sparing(operand, parent)
        # A format packs a tile into fewer words. The units' reads are too short for that, but their zeros take none,
        # and nor do those that a way of counting grants to partial sums.
        stored = self.storage(operand, child), self.storage(operand, parent)
        by_word = output and counting.compresses_sums if child else not output
        if by_word and (stored[0].compressed or stored[1].compressed):
            down, up = ((x[0].scaled(stored[0].ratio), x[1].scaled(stored[1].ratio)) for x in (down, up))
        widths = [x.bits if child and not by_word else x.dense_bits for x in stored]
        holding_bits = {"never": 0, "shared": 0, "one access": down[1].width_bits, "always": math.inf}[
            counting.holds_inputs
        ]
        home = parent is self.routes[operand][-1]
        skew = sum(axis.size - 1 for axis in self.hardware.axes if axis.systolic)
        folds = child is not None and child.memory.folds and child.memory.operands[0] == operand
        neighbours = child is not None and child.memory.window == "neighbours"
        finishes = output and finishes_between(self.layer, self.hardware, child, parent, home)
        return Boundary(
            child_link=up[0],
            parent_link=up[1],
            child_back=down[0],
            parent_back=down[1],
            child=self.side(operand, below, padded),
            parent=self.side(operand, parent.served, padded),
            source=self.side(operand, parent.served if output else below | (parent.served - self.unicast), padded),
            group=self.side(operand, below | (parent.served & self.systolic), padded),
            bits=self.bits.of(operand),
            child_bits=widths[0],
            parent_bits=widths[1],
            passing=passing,
            skips=skips,
            partial_bits=self.bits.partial if output else self.bits.of(operand),
            reduction=(~self.relevant[operand] & (1 << self.dim_count) - 1) | overlapping if output else 0,
            skips_first_read=counting.skips_first_read and not overlapping,
            packs_sums=counting.packs_sums,
            is_output=output,
            at_macs=child is None,
            under_home=child is not None and home,
            holding_bits=-1.0 if output else holding_bits,
            holding_axes=_mask(self.axes, self.hardware.holding_axes) if child is None and not output else 0,
            shares_window=neighbours,
            shares_overlaps=counting.shares_overlaps or neighbours or output,
            shares_diagonals=counting.shares_diagonals,
            latency_cycles=parent.memory.latency_cycles,
            hop_pj_per_bit=self.hardware.hop_pj_per_bit,
            finishing_cycles=self.vector_cycles if finishes else 0.0,
            trailing_cycles=self._trailing_cycles(down[1]) if home and not output else 0.0,
            overlaps_step=child is self.routes[operand][0] and _has_own_ports(child),
            delays_weights=operand != "I" or not self.side_by_side,
            delays_inputs=operand != "W" or not self.side_by_side,
            fold_steps=skew / self.arithmetic.step_cycles if folds else 0.0,
        )

    def _trailing_cycles(self, fetches: Link) -> float:
        link = self.link(self.routes["O"][-1], Flow.WRITE_FROM_BELOW)
        if link.port == fetches.port or len(self.routes["O"]) == 1:
            return 0.0
        bits = self.layer.elements("O") * self.storage("O", self.routes["O"][-1]).bits
        return bits / link.width_bits * link.access_cycles / self.hardware.instances(self.routes["O"][-1].memory)

    def _fetch_ports(self, operand: str) -> set[int]:
        levels = self.routes.get(operand, ())
        reads = {self.link(level, Flow.READ_DOWN).port for level in levels[1:]}
        return reads | {self.link(level, Flow.WRITE_FROM_ABOVE).port for level in levels[:-1]}

    def _has_windows(self, operand: str) -> bool:
        return operand == self.layer.windowed and self.window_count > 0

    def _padded(self, operand: str, level: Level) -> bool:
        return level.memory.whole_tiles and operand != "O" and not self._has_windows(operand)

    def _overlapping_outputs(self) -> int:
        windows = self.windows if self._has_windows("O") else ()
        overlapping = (w for w in windows if distinct(w, w.outputs, w.kernel) < w.outputs * w.kernel)
        return sum(1 << window.outer | 1 << window.taps for window in overlapping)

    def _window(self, index: Index) -> Window:
        sizes = self.layer.sizes
        moving = [(sizes[loop], self.loops.index(loop), stride) for loop, stride in index.terms if sizes[loop] > 1]
        dummy = (1, len(self.loops), 1)
        (outputs, outer, stride), (kernel, taps, spacing) = [*sorted(moving, reverse=True), dummy, dummy][:2]
        padding = self.hardware.counting.moves_padding
        return Window(
            outputs, kernel, stride, spacing, index.offset, index.extent, outer, taps, index.touched(sizes), padding
        )

    def link(self, level: Level | None, flow: Flow) -> Link:
        if level is None:
            return _NO_LINK
        link = self._links.get((level.memory.name, level.travels_as, flow))
        if link is None:
            way = flow.name.lower().replace("_", " ")
            raise UserError(f"No port of {level.memory.name} carries {level.travels_as} ({way}). Add it to one.")
        return link


@lru_cache(maxsize=64)
def _wiring(hardware: Hardware) -> tuple[list[tuple[str, str]], dict[tuple[str, str, Flow], Link]]:
    """The ports by number, and the link of each memory, operand and flow."""
    ports = [(memory, port) for memory in hardware.memories for port in memory.ports]
    links: dict[tuple[str, str, Flow], Link] = {}
    for number, (memory, port) in enumerate(ports):
        for operand, flow in port.carries:
            word_pj = (memory.read_pj if flow.reads else memory.write_pj) * port.word_bits / port.width_bits
            word_pj *= flow is not Flow.READ_UP or hardware.counting.pays_drains
            speed = 1 / port.reached_rate
            link = Link(number, port.word_bits, word_pj, port.width_bits, speed, memory.block, memory.cluster)
            links.setdefault((memory.name, operand, flow), link)
    return [(memory.name, port.name) for memory, port in ports], links


def _has_own_ports(level: Level) -> bool:
    """Whether no other operand competes for the ports on which this one comes from above and leaves again."""
    ports = (level.port(flow) for flow in (Flow.WRITE_FROM_ABOVE, Flow.READ_UP))
    return all(operand == level.travels_as for port in ports if port for operand, _ in port.carries)


def _mask(names: list[str], chosen: Iterable[str]) -> int:
    return sum([1 << number for number, name in enumerate(names) if name in chosen])
