"""What each instruction reads and writes, and which earlier instructions it therefore depends on."""

from collections import defaultdict
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from tilewright.errors import UserError
from tilewright.tpu import isa
from tilewright.tpu.isa import NOWHERE, Operator, Role, SetConfig, Unit
from tilewright.tpu.numbers import Type
from tilewright.tpu.scoreboard import Stamps
from tilewright.tpu.written.patterns import Pattern, Rectangle, span


class Space(StrEnum):
    HOST = "host memory"
    BUFFER = "buffer"
    ACCUMULATORS = "accumulators"
    WEIGHTS = "weight memory"


class Access(NamedTuple):
    """A box of a matrix at `address`. All of it lies in `range(start, stop)`, which like `address` counts bytes."""

    space: Space
    address: int
    itemsize: int
    pattern: Pattern
    box: Rectangle
    start: int
    stop: int

    @staticmethod
    def of(space: Space, address: int, itemsize: int, pattern: Pattern, box: Rectangle) -> "Access":
        first, last = span(pattern, box)
        return Access(space, address, itemsize, pattern, box, address + first * itemsize, address + last * itemsize)

    @staticmethod
    def plain(space: Space, address: int, itemsize: int, rows: int, columns: int, pitch: int = 0) -> "Access":
        return Access.of(space, address, itemsize, Pattern.plain(rows, columns, pitch), Rectangle(0, rows, 0, columns))

    def __str__(self) -> str:
        unit, size = ("words", 4) if self.space is Space.ACCUMULATORS else ("bytes", 1)
        return f"{unit} {self.start // size:,} to {self.stop // size - 1:,} of the {self.space}"


class Footprint(NamedTuple):
    """An instruction's operands, with its main source first."""

    reads: tuple[Access, ...]
    writes: tuple[Access, ...] = ()


class Configuration:
    """The configuration registers. They start with the machine's own type, and no scale, zero point or pattern."""

    def __init__(self, number: Type) -> None:
        self.registers = {role: SetConfig(operand=role, type=number) for role in Role}

    def footprint(self, x: isa.Block) -> Footprint:
        output_size = self.registers[Role.OUTPUT].type.bytes
        if not x.rows or not x.columns or (isinstance(x, isa.Matmul) and not x.filters):
            raise UserError("its block is empty. Give each of its sizes 1 or more.")
        match x:
            case isa.Matmul():
                reads = self._operand(Role.INPUT, Space.BUFFER, x.source, x)
                return Footprint(reads, _target(Space.ACCUMULATORS, 4 * x.target, 4, x.rows, x.filters, x.target_pitch))
            case isa.ReadHost() | isa.LoadWeights():
                reads = self._operand(Role.HOST, Space.HOST, x.source, x)
                space = Space.BUFFER if isinstance(x, isa.ReadHost) else Space.WEIGHTS
                return Footprint(reads, _target(space, x.target, reads[0].itemsize, x.rows, x.columns, 0))
            case isa.ReadWeights():
                reads = self._operand(Role.WEIGHTS, Space.WEIGHTS, x.source, x)
                return Footprint(reads + _table(x.zeros, reads[0].itemsize, x.columns, 1))
            case isa.WriteHost():
                reads = (Access.plain(Space.BUFFER, x.source, output_size, x.rows, x.columns, x.pitch),)
                return Footprint(reads, _target(Space.HOST, x.target, output_size, x.rows, x.columns, x.target_pitch))
        assert isinstance(x, isa.Activation)
        columns = 1 if isinstance(x, isa.Pool) else x.columns
        writes = _target(Space.BUFFER, x.target, output_size, x.rows, columns, x.target_pitch)
        return Footprint(self._activation_sources(x), writes)

    def _activation_sources(self, x: isa.Activation) -> tuple[Access, ...]:
        if isinstance(x, isa.Activate):
            sums = Access.plain(Space.ACCUMULATORS, 4 * x.source, 4, x.rows, x.columns, x.pitch)
            return sums, *_table(x.parameters, 4, x.columns, 2)
        first = self._operand(Role.INPUT, Space.BUFFER, x.source, x)
        if isinstance(x, isa.Combine) and x.operator is not Operator.COPY:
            return first[0], *self._operand(Role.SECOND, Space.BUFFER, x.second, x), *first[1:]
        return first

    def _operand(self, role: Role, space: Space, address: int, block: isa.Block) -> tuple[Access, ...]:
        """The block, and then its zero point if that lies on the host."""
        config = self.registers[role]
        size = config.type.bytes
        zero = () if config.zero_at == NOWHERE else (Access.plain(Space.HOST, config.zero_at, size, 1, 1),)
        if not config.rows:
            return Access.plain(space, address, size, block.rows, block.columns, block.pitch), *zero
        return Access.of(space, address, size, *self.region(role, block)), *zero

    def region(self, role: Role, block: isa.Block) -> tuple[Pattern, Rectangle]:
        """An operand's pattern, and the block's place in it."""
        config = self.registers[role]
        if not config.rows:
            return Pattern.plain(block.rows, block.columns), Rectangle(0, block.rows, 0, block.columns)
        pattern = Pattern(config.rows, config.columns, config.windows)
        box, whole = Rectangle(block.row, block.rows, block.column, block.columns), pattern.whole
        if box.row + box.rows > whole.rows or box.column + box.columns > whole.columns:
            raise UserError(
                f"its block ends at row {box.row + box.rows:,} and column {box.column + box.columns:,} of a pattern "
                f"of {whole.rows:,} × {whole.columns:,}. Keep it within the pattern of {role}."
            )
        return pattern, box


def _target(space: Space, address: int, itemsize: int, rows: int, columns: int, pitch: int) -> tuple[Access]:
    if 0 < pitch < columns:
        raise UserError(f"its rows of {columns} are written {pitch} apart, so they overlap. Raise target_pitch.")
    return (Access.plain(space, address, itemsize, rows, columns, pitch),)


def _table(address: int, itemsize: int, rows: int, columns: int) -> tuple[Access, ...]:
    return () if address == NOWHERE else (Access.plain(Space.WEIGHTS, address, itemsize, rows, columns),)


class Dependency(NamedTuple):
    """`access` has to follow a unit's instruction, which is given by its count among that unit's."""

    unit: Unit
    count: int  # type: ignore[assignment]
    access: Access
    overwrites: bool


class Dependencies:
    """Orders accesses by their spans. A unit works in order, so only the last conflict with each matters."""

    def __init__(self) -> None:
        self.issued = dict.fromkeys(Unit, 0)
        self._touched: dict[tuple[Space, bool], dict[Unit, Stamps]] = defaultdict(lambda: defaultdict(Stamps))

    def add(self, unit: Unit, footprint: Footprint) -> list[Dependency]:
        """Note a unit's next instruction, and return what it depends on in other units."""
        reader = Unit.FEED if unit is Unit.MATRIX else unit
        found = [
            *self._conflicts((unit, reader), footprint.reads, (True,), False),
            *self._conflicts((unit, reader), footprint.writes, (True, False), True),
        ]
        count = self.issued[unit]
        for owner, accesses, writes in ((reader, footprint.reads, False), (unit, footprint.writes, True)):
            for access in accesses:
                self._touched[access.space, writes][owner].stamp(access.start, access.stop, count)
            self.issued[owner] = count + 1
        return found

    def _conflicts(
        self, own: tuple[Unit, Unit], accesses: Iterable[Access], kinds: tuple[bool, ...], overwrites: bool
    ) -> Iterable[Dependency]:
        for access in accesses:
            for writes in kinds:
                for unit, stamps in self._touched[access.space, writes].items():
                    if unit not in own and (count := max(stamps.within(access.start, access.stop))) >= 0:
                        yield Dependency(unit, count, access, overwrites)
