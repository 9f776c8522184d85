"""Where each tensor lives. An activation stays in the buffer until its last reader, if there is room."""

from bisect import bisect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from tilewright.tpu.graph import ChipStep, HostStep, Model, Product, Storage, View
from tilewright.tpu.machine import UNLIMITED_BYTES, Machine
from tilewright.tpu.numbers import ceil_div

ALIGNMENT = 8
_STAGING_SHARE = 8  # this part of the buffer always stays free for tensors that pass through in tiles
_FRESH_HOST_BYTES = 2**28  # host memory is only reused past this, since reuse makes transfers wait for each other


def aligned(size: int) -> int:
    return ceil_div(size, ALIGNMENT) * ALIGNMENT


class Arena:
    """First-fit allocation."""

    def __init__(self, size: int) -> None:
        self._gaps = [range(size)]  # by address, and never adjacent
        self._ends: dict[int, int] = {}
        self.high_water = 0

    def take(self, size: int, spare: int = 0) -> int | None:
        """An address, unless that would leave no gap of `spare` bytes."""
        size = aligned(max(size, 1))
        place = next((place for place, gap in enumerate(self._gaps) if len(gap) >= size), None)
        if place is None:
            return None
        start, rest = self._gaps[place].start, self._gaps[place][size:]
        self._gaps[place : place + 1], self._ends[start] = [rest] if rest else [], start + size
        if spare and len(self.largest_gap()) < spare:
            self.free(start)
            return None
        self.high_water = max(self.high_water, start + size)
        return start

    def free(self, address: int) -> None:
        start, stop = address, self._ends.pop(address)
        first = last = bisect(self._gaps, start, key=lambda gap: gap.start)
        if first and self._gaps[first - 1].stop == start:
            first, start = first - 1, self._gaps[first - 1].start
        if last < len(self._gaps) and self._gaps[last].start == stop:
            last, stop = last + 1, self._gaps[last].stop
        self._gaps[first:last] = [range(start, stop)]

    def largest_gap(self) -> range:
        return max(self._gaps, key=len, default=range(0))


class Site(NamedTuple):
    """What a step finds in the buffer. It first fetches some storages whole, and may use `room` for tiles."""

    resident: dict[Storage, int]
    fetched: tuple[Storage, ...]
    room: range


@dataclass
class Placement:
    """`exported` are the storages that the host needs, wherever else they are."""

    sites: dict[ChipStep, Site] = field(default_factory=dict)
    host: dict[Storage, int] = field(default_factory=dict)
    exported: set[Storage] = field(default_factory=set)
    host_bytes: int = 0


def place(model: Model, machine: Machine, size_of: Callable[[Storage], int]) -> Placement:
    placement = Placement(exported={view.storage for view in model.outputs.values()})
    last_read: dict[Storage, int] = {}
    last_touch: dict[Storage, int] = {}
    for number, step in enumerate(model.steps):
        if isinstance(step, ChipStep):
            last_read |= {operand.view.storage: number for operand in step.operands}
            last_touch |= {view.storage: number for view in (step.output, *(x.view for x in step.operands))}
        on_host = step.reads if isinstance(step, HostStep) else step.host_reads if isinstance(step, Product) else ()
        placement.exported.update(view.storage for view in on_host)
    arena, resident, written = Arena(machine.input_bytes), dict[Storage, int](), set[Storage]()

    def keep(storage: Storage) -> bool:
        if not machine.is_unified or storage in resident:
            return False
        if (address := arena.take(size_of(storage), machine.input_bytes // _STAGING_SHARE)) is not None:
            resident[storage] = address
        return address is not None

    for number, step in enumerate(model.steps):
        if not isinstance(step, ChipStep):
            continue
        # Patches overlap, so a convolution's input is smaller whole than in tiles.
        wanted = (
            x.view.storage
            for x in step.operands
            if x.pattern.whole.size > x.view.storage.size or last_read[x.view.storage] > number
        )
        fetched = tuple(x for x in wanted if x not in written and keep(x))
        if step.output.storage not in written and step.output.storage in last_read:
            keep(step.output.storage)
        written.add(step.output.storage)
        placement.sites[step] = Site(dict(resident), fetched, arena.largest_gap())
        if step.output.storage not in resident:
            placement.exported.add(step.output.storage)
        for storage in [x for x in resident if last_touch[x] == number]:
            arena.free(resident.pop(storage))
    _place_on_host(model, placement, size_of)
    return placement


def _place_on_host(model: Model, placement: Placement, size_of: Callable[[Storage], int]) -> None:
    arena = Arena(UNLIMITED_BYTES)

    def give(view: View) -> None:
        if view.storage not in placement.host:
            placement.host[view.storage] = arena.take(size_of(view.storage)) or 0

    constants = [view for step in model.steps for view in step.reads if view.storage.constant is not None]
    for view in (*model.inputs.values(), *model.outputs.values(), *constants):
        give(view)
    lasting, dead = set(placement.host), list[Storage]()
    last = {view.storage: step for step in model.steps for view in (*step.reads, *step.writes)}
    for step in model.steps:
        for view in step.writes:
            if isinstance(step, HostStep) or view.storage in placement.exported:
                give(view)
        touched = dict.fromkeys(view.storage for view in (*step.reads, *step.writes))
        dead += [x for x in touched if last[x] is step and x in placement.host and x not in lasting]
        while dead and arena.high_water > _FRESH_HOST_BYTES:
            arena.free(placement.host[dead.pop()])
    placement.host_bytes = arena.high_water


class Ring:
    """Hands out the addresses of a range in turn, so that each is reused as late as can be."""

    def __init__(self, room: range) -> None:
        self.room, self._next = room, room.start

    def take(self, size: int) -> int:
        start = self._next if self._next + size <= self.room.stop else self.room.start
        self._next = start + size
        return start
