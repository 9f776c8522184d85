"""What the simulator records: when each unit worked, and where each layer's cycles and energy went."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tilewright.tpu.isa import FORMATS, Instruction, Unit
from tilewright.tpu.matrix import Fold

SHIFT = "shift"
TRACKS = (Unit.LINK_IN, Unit.WEIGHTS, SHIFT, Unit.MATRIX, Unit.ACTIVATION, Unit.LINK_OUT, Unit.HOST)


class Event(NamedTuple):
    """One of the `TRACKS` is busy from cycle `start` until before `end`. A matmul has an event for each tile."""

    track: str
    start: int
    end: int
    instruction: int
    layer: int


class Cycles(NamedTuple):
    """The matrix unit's cycles, by what it was doing or waiting for."""

    array_active: int = 0
    weight_stall: int = 0
    weight_shift: int = 0
    other: int = 0

    @property
    def total(self) -> int:
        return sum(self)

    @staticmethod
    def summed(parts: Iterable["Cycles"]) -> "Cycles":
        return Cycles(*map(sum, zip(*parts, strict=True)))


@dataclass
class Tally:
    """One layer's share of a run. `end` is the cycle by which it, and all before it, have finished."""

    end: int = 0
    macs: int = 0
    weight_bytes: int = 0
    host_bytes: int = 0
    energy_pj: dict[str, float] = field(default_factory=lambda: defaultdict(float))


class Activity:
    """What the matrix unit did in each cycle. Anything that is not noted counts as `other`."""

    def __init__(self) -> None:
        self._spells: list[tuple[int, int, int]] = []  # start, end, and a field of Cycles
        self._fed = 0

    def note(self, fold: Fold, weights_ready: int) -> None:
        stalled = max(self._fed, min(weights_ready, fold.start))
        spells = (self._fed, stalled, 1), (max(stalled, fold.shift), fold.shifted, 2), (fold.start, fold.fed, 0)
        self._spells += (spell for spell in spells if spell[0] < spell[1])
        self._fed = fold.fed

    def between(self, ends: Sequence[int]) -> list[Cycles]:
        """The cycles up to each end, from the one before."""
        counts = [[0, 0, 0] for _ in ends]
        for start, end, kind in self._spells:
            while start < end:
                layer = bisect_right(ends, start)
                counts[layer][kind] += min(end, ends[layer]) - start
                start = ends[layer]
        lengths = (end - before for before, end in zip([0, *ends], ends, strict=False))
        return [Cycles(*count, length - sum(count)) for count, length in zip(counts, lengths, strict=True)]  # type: ignore[call-arg]


class Channel:
    """A port that several units share. Transfers go in packets, so one can fill the gaps that earlier ones left."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._ends: list[int] = []

    def reserve(self, earliest: int, cycles: int) -> tuple[int, int]:
        """The cycles in which a transfer starts and ends."""
        if not cycles:
            return earliest, earliest
        first = last = bisect_left(self._ends, earliest)
        busy_from = start = earliest
        if last < len(self._starts) and self._starts[last] <= earliest:
            busy_from, start = self._starts[last], self._ends[last]
            last += 1
        end = start + cycles
        while last < len(self._starts) and self._starts[last] < end:
            end += self._ends[last] - self._starts[last]
            last += 1
        touches = last < len(self._starts) and self._starts[last] == end
        self._starts[first : last + touches] = [busy_from]
        self._ends[first : last + touches] = [self._ends[last] if touches else end]
        return start, end


def perfetto(
    events: Iterable[Event], instructions: Sequence[Instruction], layers: Sequence[str], clock_hz: float
) -> dict[str, object]:
    """The timeline in the Trace Event Format, which Perfetto opens."""
    microseconds = 1e6 / clock_hz
    entries: list[dict[str, object]] = [
        {"ph": "M", "name": "thread_name", "pid": 1, "tid": number, "args": {"name": str(track)}}
        for number, track in enumerate(TRACKS, 1)
    ]
    for track, start, end, instruction, layer in events:
        # Perfetto keeps whole nanoseconds; rounding both edges alike keeps neighbours from overlapping.
        begins, ends = round(start * microseconds, 3), round(end * microseconds, 3)
        mnemonic = FORMATS[type(instructions[instruction])].mnemonic
        entries.append(
            {"ph": "X", "name": layers[layer], "cat": mnemonic, "pid": 1, "tid": TRACKS.index(track) + 1}
            | {"ts": begins, "dur": round(ends - begins, 3)}
            | {"args": {"instruction": instruction, "cycle": start, "cycles": end - start}}
        )
    return {"displayTimeUnit": "ns", "otherData": {"format": 1}, "traceEvents": entries}
