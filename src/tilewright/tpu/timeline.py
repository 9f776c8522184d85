"""When each unit worked, and where each layer's cycles went."""

from array import array
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tilewright.tpu.isa import FORMATS, Instruction, Unit
from tilewright.tpu.matrix import Fold
from tilewright.tpu.numbers import Values

SHIFT, VECTOR, _MATRIX = "shift", "vector", Unit.MATRIX
TRACKS = (Unit.LINK_IN, Unit.WEIGHTS, SHIFT, Unit.MATRIX, Unit.ACTIVATION, VECTOR, Unit.LINK_OUT, Unit.HOST)
_NUMBERS: dict[str, int] = {track: number for number, track in enumerate(TRACKS)}
_FOLD_FIELDS = 5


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


class Timeline:
    """A run is a sequence of turns, each of one layer. Events are kept as numbers, since there can be millions."""

    def __init__(self) -> None:
        self.end = 0  # the cycle by which all work so far has finished
        self.instruction = self._layer = 0
        self._events, self._folds = array("q"), array("q")
        self._turns: list[tuple[int, int, int]] = [(0, 0, 0)]  # a layer, and the end and the folds before it

    @property
    def folds(self) -> int:
        return len(self._folds) // _FOLD_FIELDS

    def begin(self, layer: int) -> None:
        if layer != self._layer:
            self._layer = layer
            self._turns.append((layer, self.end, self.folds))

    def note(self, track: str, start: int, end: int) -> None:
        if start < end or track == Unit.HOST:
            self._events.extend((_NUMBERS[track], start, end, self.instruction, self._layer))

    def note_fold(self, fold: Fold, weights_ready: int) -> None:
        self.note(SHIFT, fold.shift, fold.shifted)
        self.note(_MATRIX, fold.start, fold.fed)
        self._folds.extend((fold.shift, fold.shifted, fold.start, fold.fed, weights_ready))

    def events(self) -> tuple[Event, ...]:
        rows = np.reshape(self._events, (-1, len(Event._fields))).tolist()
        return tuple(Event(TRACKS[track], *rest) for track, *rest in rows)

    def cycles(self, layers: int) -> list[Cycles]:
        """A turn lasts until its work is done, or until the array starts on a later one if that is sooner."""
        shift, shifted, start, fed, ready = np.array(self._folds, np.int64).reshape(-1, _FOLD_FIELDS).T
        owners, ends, folds = np.array([*self._turns, (0, self.end, len(start))]).T
        edges = np.minimum(ends, np.append(start, self.end)[folds])
        before = np.append(0, fed)[:-1]
        stalled = np.maximum(before, np.minimum(ready, start))
        spells = (start, fed), (before, stalled), (np.maximum(stalled, shift), shifted)
        counts = [np.diff(_covered(starts, stops, edges)) for starts, stops in spells]
        totals = np.zeros((layers, len(Cycles._fields)), np.int64)
        np.add.at(totals, owners[:-1], np.stack([*counts, np.diff(edges) - sum(counts)], axis=1))
        return [Cycles(*row) for row in totals.tolist()]

    def busy(self, track: str, layers: int) -> list[int]:
        """Each layer's cycles on a track, whenever they were."""
        tracks, starts, ends, _, owners = np.array(self._events, np.int64).reshape(-1, len(Event._fields)).T
        return list(map(int, np.bincount(owners, (ends - starts) * (tracks == _NUMBERS[track]), layers)))


def _covered(starts: Values, ends: Values, edges: Values) -> Values:
    """The cycles before each edge that lie in one of the spells, which are in order and apart unless empty."""
    starts, ends = (np.append(0, x[starts < ends]) for x in (starts, ends))
    last = np.searchsorted(starts, edges, side="right") - 1
    return np.asarray(np.cumsum(ends - starts)[last] - np.maximum(ends[last] - edges, 0))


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
