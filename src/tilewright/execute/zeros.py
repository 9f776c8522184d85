"""What the zeros that a run meets save it: elements that formats leave out, accesses and MACs, and steps."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product, takewhile
from typing import Any

import numpy as np

from tilewright.execute.assembly import Assembly
from tilewright.execute.boundary import Boundary
from tilewright.execute.nest import Nest, Stop
from tilewright.execute.records import Execution, LevelTraffic
from tilewright.execute.state import NONZERO, PADDING
from tilewright.hardware.zeros import Sparing
from tilewright.mapping.sparse import Storage, skipped_operands, spared_operands, storage_in
from tilewright.workload.pruning import grouped_loop, share_of
from tilewright.workload.values import Values

_AXES = {"W": 1, "I": 2}  # of `Machine.points`


@dataclass(frozen=True)
class Zeros:
    """A sparse layer's first run. Its counters are read once that is over."""

    nest: Nest
    assembly: Assembly
    inputs: dict[str, Values]

    @property
    def save_time(self) -> bool:
        spared = (self._sparing(boundaries[0]) for boundaries in self.assembly.boundaries.values())
        return bool(self._skipped) or any(sparing and sparing.skips for sparing in spared)

    def prepared(self, assembly: Assembly) -> Assembly:
        """Have the machine count zeros, and move each compressed element in its format's mean bits."""
        nest, array, channels = self.nest, assembly.machine.array[0], assembly.machine.channels
        indexing = {loop for operand in self._queued for loop in nest.layer.operands[operand].loops}
        repeats = takewhile(lambda digit: digit.loop not in indexing, nest.temporal)
        array["window"] = nest.hardware.zeros.lookahead * math.prod(digit.size for digit in repeats)
        array["sparse"], array["skips"] = True, sum(_AXES[operand] for operand in self._queued)
        for boundary, link in _links(assembly):
            for way, side in product(("down", "up") if boundary.operand == "O" else ("down",), ("parent", "child")):
                if stored := self._compressed(boundary, side):
                    channels[link[way]][f"{side}_bits" if boundary.child.level else "made"] *= stored.ratio
        return assembly

    def paced(self, assembly: Assembly) -> Assembly:
        """A second machine, whose steps and skipped accesses take what the first one's did on average."""
        array, kept = self.prepared(assembly).machine.array[0], max(self._kept_steps(), 1e-4)
        array["step_cycles"] *= kept
        array["skew"] = round(array["skew"] * (kept if array["fold"] < array["end"] else 1))
        for boundary, link in _links(self.assembly):
            if (sparing := self._sparing(boundary)) and sparing.skips:
                for way in ("down", "up") if boundary.operand == "O" else ("down",):
                    unspared = self._unspared(boundary, way) / max(self._nonzeros(boundary, way, "parent"), 1)
                    assembly.machine.channels[link[way]]["made"] *= max(unspared, 1e-4)
        return assembly

    def applied(self, execution: Execution) -> Execution:
        layer, levels = self.nest.layer, iter(execution.levels)
        leaders = self._sparse(spared_operands(layer, self.nest.hardware))
        return replace(
            execution,
            levels=tuple(
                self._level(next(levels), below, above)
                for boundaries in map(self.assembly.boundaries.get, layer.operands)
                for below, above in zip(boundaries or (), [*(boundaries or ())[1:], None], strict=True)
            ),
            spared_macs=layer.macs - self._points(leaders) * layer.repeats if leaders else 0,
            mac_variance=self._variance(leaders),
        )

    def _level(self, dense: LevelTraffic, below: Boundary, above: Boundary | None) -> LevelTraffic:
        ends = (below, "down", "parent"), (below, "up", "parent"), (above, "up", "child"), (above, "down", "child")
        made, variances = [], []
        for boundary, way, side in ends:
            sparing = self._sparing(boundary) if boundary else None
            count = boundary and (self._unspared(boundary, way) if sparing else self._nonzeros(boundary, way, side))
            made.append(round(count or 0) * self.nest.layer.repeats)
            own = (dense.operand,) if boundary and dense.operand != "O" and self._compressed(boundary, side) else ()
            # Whether a sum's first term is among the zeros is chance, even under a pattern.
            first_terms = bool(sparing) and dense.operand == "O" and way == "down"
            variances.append(self._variance((*own, *(sparing.leaders if sparing else ())), first_terms))
        stored = self._stored(below.operand, below.parent)
        packed = self.nest.hardware.counting.packs_sums and (not above or above.finished)
        narrow = dense.operand != "O" or below.finished or packed
        return dense._replace(
            accesses=tuple(made),
            held_bits=int(dense.held_bits * stored.ratio) if narrow else dense.held_bits,
            spared=tuple(count - own for count, own in zip(dense.accesses, made, strict=True)),
            variances=tuple(variances),
        )

    def _stored(self, operand: str, stop: Stop) -> Storage:
        assert stop.level
        return storage_in(self.nest.layer, self.nest.hardware, operand, stop.level.memory.name)

    def _compressed(self, boundary: Boundary, side: str) -> Storage | None:
        """The format in which one end's elements move. Outputs take it once they are finished and off the units."""
        stop = boundary.parent if side == "parent" else boundary.child
        if boundary.operand == "O":
            finished = boundary.finished and not (side == "child" and boundary.is_shared)
            if not boundary.child.level or not (finished or self.nest.hardware.counting.compresses_sums):
                return None
        stored = self._stored(boundary.operand, stop) if stop.level else None
        return stored if stored and stored.compressed else None

    def _channel(self, boundary: Boundary, way: str) -> Any:
        link = next(link for other, link in _links(self.assembly) if other is boundary)
        return self.assembly.machine.channels[link[way]]

    def _nonzeros(self, boundary: Boundary, way: str, side: str) -> float:
        """What carries no value, such as padding, counts by the density. So do outputs, which no ReLU zeroes here."""
        layer, channel = self.nest.layer, self._channel(boundary, way)
        elements, values, zeros = (int(channel[f"{side}_{what}"]) for what in ("elements", "values", "zeros"))
        if not self._compressed(boundary, side):
            return elements
        share = share_of(layer, boundary.operand, layer.sparsity.of(boundary.operand))
        return values - zeros + (elements - values) * share

    def _sparing(self, boundary: Boundary) -> Sparing | None:
        """Only an access for the MAC units can be spared, and only if it serves one of them."""
        level = boundary.parent.level
        if boundary.child.level or not level or not self.nest.layer.is_product:
            return None
        for strand in boundary.strands:
            shared = {digit.loop for digit in strand.digits if digit.axis in boundary.audience.served}
            if len(shared) > (strand.index is not None):
                return None
        sparing = next((x for x in level.memory.sparing if x.operand == level.travels_as), None)
        return sparing._replace(leaders=leaders) if sparing and (leaders := self._sparse(sparing.leaders)) else None

    def _unspared(self, boundary: Boundary, way: str) -> float:
        layer, operand, sparing = self.nest.layer, boundary.operand, self._sparing(boundary)
        fetched = self._nonzeros(boundary, way, "parent")
        assert sparing
        if operand == "O":
            sums = slice(way == "down", 2)
            return fetched * self._points(sparing.leaders, sums=sums) / max(self._points((), sums=sums), 1)
        needed: float = self._points((*sparing.leaders, *operand * bool(self._compressed(boundary, "parent"))), operand)
        if self.nest.hardware.counting.moves_padding and operand == layer.windowed:
            needed *= layer.iterations / max(self._points((), operand), 1)
        return min(fetched, needed)

    def _points(self, nonzero: tuple[str, ...], real: str = "", sums: slice = slice(2)) -> int:
        """The points at which some inputs are not zero, and one is not padding."""
        chosen = {x: slice(NONZERO if x in nonzero else PADDING + (x == real), None) for x in _AXES}
        return int(self.assembly.machine.points[sums, chosen["W"], chosen["I"]].sum())

    def _sparse(self, operands: tuple[str, ...]) -> tuple[str, ...]:
        layer = self.nest.layer
        return tuple(x for x in operands if layer.is_product and x in layer.operands and layer.sparsity.of(x).sparse)

    def _variance(self, operands: tuple[str, ...], by_chance: bool = False) -> float:
        """Of a count that follows these inputs' zeros, over its square. One pattern alone leaves nothing to chance."""
        layer = self.nest.layer
        if len(operands) == 1 and layer.sparsity.of(operands[0]).group and not by_chance:
            loop, padded = grouped_loop(layer, operands[0]), self._points((), layer.windowed) < layer.iterations
            if loop and not (padded and any(loop in index.loops for index in layer.windows(layer.windowed))):
                return 0.0
        return sum(1 / max(1.0, layer.sparsity.of(x).share * layer.elements(x)) for x in operands)

    @property
    def _skipped(self) -> tuple[str, ...]:
        return skipped_operands(self.nest.layer, self.nest.hardware)

    @property
    def _queued(self) -> tuple[str, ...]:
        """The inputs whose zeros each unit skips for itself."""
        zeros, densities = self.nest.hardware.zeros, self.nest.layer.sparsity
        return tuple(x for x in self._skipped if densities.of(x).random and not zeros.compacts)

    def _kept_steps(self) -> float:
        machine = self.assembly.machine
        rounds = int(machine.array[0]["rounds"] + machine.backlog.max())
        kept = rounds / int(machine.array[0]["steps"]) if self._queued else 1.0
        return kept * math.prod(self._compacted(x) for x in self._skipped if x not in self._queued)

    def _compacted(self, operand: str) -> float:
        """The share of its steps that an input keeps when its non-zeros are dealt out among the units."""
        layer, zeros, marks = self.nest.layer, self.nest.hardware.zeros, np.ravel(self.inputs[operand] != 0)
        density, loop = zeros.pattern or layer.sparsity.of(operand), grouped_loop(layer, operand)
        if density.group and loop:
            summed = set(layer.operands[operand].loops) - set(layer.output.loops)
            steps = math.prod(-(-layer.sizes[name] // self.nest.mapping.unrolled(name)) for name in summed)
            return -(-steps * density.along(layer.sizes[loop]) // layer.sizes[loop]) / steps
        if not density.random:
            return density.share if zeros.pattern else float(marks.mean())
        units = math.prod(map(self.nest.mapping.unrolled, layer.operands[operand].loops))
        starts = np.arange(0, marks.size, max(1, zeros.compacts // units) * units)
        counts, lengths = np.add.reduceat(marks, starts, dtype=np.int64), np.diff(starts, append=marks.size)
        return float((-(-counts // units)).sum() / (-(-lengths // units)).sum())


def _links(assembly: Assembly) -> Iterator[tuple[Boundary, Any]]:
    for operand, boundaries in assembly.boundaries.items():
        yield from zip(boundaries, assembly.machine.links[assembly.links[operand]], strict=False)
