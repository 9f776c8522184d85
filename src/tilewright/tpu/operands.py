"""Getting a step's inputs into the buffer and its results out of it, whether they stay there or pass in tiles."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from tilewright.tpu import isa
from tilewright.tpu.emitter import Emitter
from tilewright.tpu.graph import ChipStep, Encodings, Matrix, Storage, View
from tilewright.tpu.isa import NOWHERE, Role
from tilewright.tpu.patterns import Box, Pattern, span
from tilewright.tpu.placement import Placement, Ring


class Located(NamedTuple):
    """A box in the buffer: within a pattern that starts at `address`, or without one, packed there."""

    address: int
    pattern: Pattern | None
    box: Box

    def inner(self, box: Box) -> "Located":
        """A box that lies within this one."""
        if self.pattern or box == self.box:
            return self._replace(box=box)
        corner = box._replace(row=box.row - self.box.row, column=box.column - self.box.column)
        return Located(self.address, Pattern.plain(self.box.rows, self.box.columns), corner)

    def fields(self) -> dict[str, Any]:
        """The fields by which an instruction takes this box."""
        corner = {"row": self.box.row, "column": self.box.column} if self.pattern else {}
        return {"source": self.address, "rows": self.box.rows, "columns": self.box.columns, **corner}


class Slots:
    """The parts of the tile that a memory now holds. Each gets its place when it is first asked for."""

    def __init__(self, ring: Ring) -> None:
        self._ring = ring
        self._tile: Hashable = None
        self._next = 0
        self._parts: dict[Box, Located] = {}

    def hold(self, tile: Hashable, size: int) -> None:
        if tile != self._tile:
            self._tile, self._next, self._parts = tile, self._ring.take(size), {}

    def part(self, box: Box, size: int, fill: Callable[[int], Located]) -> Located:
        if box not in self._parts:
            self._parts[box] = fill(self._next)
            self._next += size
        return self._parts[box]


class Mover:
    """Emits the transfers between the host and the buffer."""

    def __init__(self, emitter: Emitter, placement: Placement, encodings: Encodings) -> None:
        self.emitter, self.placement, self.encodings = emitter, placement, encodings

    def itemsize(self, view: View) -> int:
        return self.encodings(view).dtype.itemsize

    def on_host(self, view: View) -> int:
        return self.placement.host[view.storage] + view.offset * self.itemsize(view)

    def configure(self, role: Role, matrix: Matrix, pattern: Pattern | None) -> None:
        zero_at = self.on_host(matrix.zero) if matrix.zero else NOWHERE
        self.emitter.configure(role, self.encodings(matrix.view), pattern, zero_at)

    def fetch_whole(self, storage: Storage, address: int) -> None:
        whole = View(storage, (storage.size,), (1,))
        self.emitter.configure(Role.HOST, self.encodings(whole))
        self.emitter.emit(isa.ReadHost(source=self.on_host(whole), columns=storage.size, target=address))

    def resident(self, step: ChipStep, view: View) -> int | None:
        """The address of a tensor that lies in the buffer."""
        address = self.placement.sites[step].resident.get(view.storage)
        return None if address is None else address + view.offset * self.itemsize(view)

    def fetch(self, matrix: Matrix, box: Box, address: int) -> Located:
        """Fetch a box, or the stretch of memory that it is made from if that is shorter, as with patches."""
        first, last = span(matrix.pattern, box)
        source, size = self.on_host(matrix.view), self.itemsize(matrix.view)
        if last - first < box.size:
            self.configure(Role.HOST, matrix, None)
            self.emitter.emit(isa.ReadHost(source=source + first * size, columns=last - first, target=address))
            return Located(address - first * size, matrix.pattern, box)
        self.configure(Role.HOST, matrix, matrix.pattern)
        self.emitter.emit(isa.ReadHost(**Located(source, matrix.pattern, box).fields(), target=address))
        return Located(address, None, box)

    def finish(self, step: ChipStep, box: Box, ring: Ring, kind: type[isa.Activation], **fields: Any) -> None:
        """Emit the instruction that makes a box of a step's output, and send that to the host if it is needed there."""
        output, size = step.output, self.itemsize(step.output)
        pitch = output.strides[0] if output.strides[0] != box.columns else 0
        corner = (box.row * output.strides[0] + box.column) * size
        home = self.resident(step, output)
        address, own_pitch = (ring.take(box.size * size), 0) if home is None else (home + corner, pitch)
        self.emitter.configure(Role.OUTPUT, self.encodings(output))
        ending: dict[str, Any] = {"scale": step.scale, "function": step.function, "low": step.low, "high": step.high}
        self.emitter.emit(kind(**ending | fields, target=address, target_pitch=own_pitch))
        if output.storage in self.placement.exported:
            self.emitter.emit(
                isa.WriteHost(
                    source=address,
                    rows=box.rows,
                    columns=box.columns,
                    pitch=own_pitch,
                    target=self.on_host(output) + corner,
                    target_pitch=pitch,
                )
            )
