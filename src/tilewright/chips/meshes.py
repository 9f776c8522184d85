"""Choosing a mesh for a number of chips, and the fewest chips that hold a network."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilewright.chips.collectives import roofline
from tilewright.chips.path import Axis, Shared, shared
from tilewright.chips.program import Call
from tilewright.chips.stages import demands, staged
from tilewright.hardware import Hardware
from tilewright.plan.mesh import Demand, Mesh, Spread

# Storing all weights and caches once more counts as this many times the whole work: next to nothing, or much.
TIES, THRIFT = 0.002, 10.0
_CLEAR_GAIN = 0.03


class Split(NamedTuple):
    """One chip's calls in all stages, and their rough time."""

    spread: Spread
    calls: list[Call]
    results: tuple[str, ...]
    cycles: float

    @property
    def fits(self) -> bool:
        return all(demand.fits for demand in self.spread.demands)


class Splitter:
    """Splits one network. What is found for some axes serves every mesh that has them."""

    def __init__(self, calls: list[Call], results: tuple[str, ...], hardware: Hardware) -> None:
        self.hardware = hardware
        self._shared: dict[tuple[Axis, ...], Shared] = {(): Shared(calls, results, ())}
        self._fixed, self._busy = map(sum, zip(*(roofline(x.kernel, hardware) for x in calls), strict=True))
        self.whole = self.split(Mesh(), (), ())
        self._cycles_a_bit = self._busy / max(1, sum(x.weights + x.caches for x in self.whole.spread.demands))

    def best(self, chips: int) -> Split:
        """The fastest that fits, or else the one that comes nearest."""
        found: list[Split] = []
        for mesh in self._meshes(chips):
            fastest = min((split.cycles for split in found if split.fits), default=math.inf)
            if not found or (self._may_fit(mesh) and self._fixed + self._busy / mesh.stage_chips < fastest):
                found.append(self.fitted(mesh, ("",) * len(mesh.axes)))
        return min(found, key=lambda split: (not split.fits, _handicapped(split) if split.fits else _excess(split)))

    def fewest(self, above: int = 0) -> Split | None:
        """The best split of the fewest chips that hold the network, among the counts that people build."""
        splits = (self.best(chips) for chips in self._counts() if chips > above and self._may_fit(Mesh(1, (chips,))))
        return next((split for split in splits if split.fits), None)

    def fitted(self, mesh: Mesh, kinds: Sequence[str]) -> Split:
        """The fastest paths if they fit. Else more and more axes, from the innermost, put memory before time."""
        count = len(mesh.axes)
        for thrifty in range(count + 1) if self._may_fit(mesh) else [count]:
            if (split := self.split(mesh, kinds, [TIES] * (count - thrifty) + [THRIFT] * thrifty)).fits:
                break
        return split

    def split(self, mesh: Mesh, kinds: Sequence[str], thrifts: Sequence[float]) -> Split:
        axes: tuple[Axis, ...] = ()
        found = []
        for at, (chips, kind, thrift) in enumerate(zip(mesh.axes, kinds, thrifts, strict=True)):
            calls, results, _ = self._shared[axes]
            axes += (Axis(chips, math.prod(mesh.axes[at + 1 :]), thrift * self._cycles_a_bit, kind),)
            if axes not in self._shared:
                self._shared[axes] = shared(calls, results, self.hardware, axes[-1])
            found.append(self._shared[axes].kinds)
        stages, results = staged(*self._shared[axes][:2], mesh)
        fullest = zip(*(demands(stage, self.hardware) for stage in stages), strict=True)
        spread = Spread(mesh, tuple(found), tuple(max(own, key=lambda x: x.bits) for own in fullest))
        calls = [call for stage in stages for call in stage]
        return Split(spread, calls, results, sum(sum(roofline(call.kernel, self.hardware)) for call in calls))

    def _may_fit(self, mesh: Mesh) -> bool:
        """If all were shared out evenly. Every stage has about the same activations."""
        return all(
            x.size_bits is None or (x.weights + x.caches) / mesh.chips + x.activations / mesh.stage_chips <= x.size_bits
            for x in self.whole.spread.demands
        )

    def _meshes(self, chips: int) -> Iterator[Mesh]:
        """A second axis lies across the nearest link's groups, or within one it takes what the first cannot use."""
        node = self.hardware.links[0].chips if self.hardware.links else 1
        for stages in (count for count in range(1, min(chips, len(self.whole.calls)) + 1) if chips % count == 0):
            size = chips // stages
            yield Mesh(stages, (size,) if size > 1 else ())
            inner = {node, 8, size // 2} if size > 2 else set()
            yield from (Mesh(stages, (size // x, x)) for x in sorted(inner) if 1 < x < size and size % x == 0)

    def _counts(self) -> list[int]:
        """Powers of two, and from 8 on the counts halfway between them."""
        most = max((link.chips for link in self.hardware.links), default=1)
        counts = {2**n for n in range(most.bit_length())} | {3 * 2**n for n in range(3, most.bit_length())}
        return sorted(count for count in counts if count <= most)


def fullest(split: Split) -> Demand:
    return max(split.spread.demands, key=lambda x: x.bits / (x.size_bits or math.inf))


def _handicapped(split: Split) -> float:
    """The times are rough, so a second axis has to gain clearly."""
    return split.cycles * (1 + _CLEAR_GAIN * (len(split.spread.mesh.axes) > 1))


def _excess(split: Split) -> float:
    return fullest(split).bits / (fullest(split).size_bits or math.inf)
