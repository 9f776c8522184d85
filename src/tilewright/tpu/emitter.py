"""A program being written: configuration is set only when it changes, and waits are placed where they are needed."""

from tilewright.tpu import isa
from tilewright.tpu.accesses import Configuration, Dependencies
from tilewright.tpu.isa import FORMATS, NOWHERE, Role, Unit
from tilewright.tpu.numbers import Encoding, Type
from tilewright.tpu.patterns import Pattern
from tilewright.tpu.program import Routine

_PLAIN = Pattern((), ())


class Emitter:
    def __init__(self, number: Type) -> None:
        self.instructions: list[isa.Instruction] = []
        self.routines: list[Routine] = []
        self._config, self._dependencies = Configuration(number, self.routines), Dependencies()
        self._configured: dict[Role, tuple[object, ...]] = {}
        self._awaited: dict[tuple[Unit, Unit], int] = {}

    def configure(self, role: Role, encoding: Encoding, pattern: Pattern | None = None, zero_at: int = NOWHERE) -> None:
        if self._configured.get(role) == (encoding, pattern, zero_at):
            return
        self._configured[role] = encoding, pattern, zero_at
        kind, (rows, columns, windows) = Type(encoding.dtype.name), pattern or _PLAIN
        config = isa.SetConfig(
            operand=role,
            type=kind,
            scale=encoding.scale,
            zero=encoding.zero,
            zero_at=zero_at,
            rows=rows,
            columns=columns,
            windows=windows,
        )
        if config != self._config.registers[role]:
            self._config.registers[role] = config
            self.instructions.append(config)

    def emit(self, instruction: isa.Instruction) -> None:
        if unit := FORMATS[type(instruction)].unit:
            needed: dict[Unit, int] = {}
            for other, count, _, _ in self._dependencies.add(unit, self._config.footprint(instruction)):
                needed[other] = max(count, needed.get(other, count))
            for other, count in needed.items():
                if count > self._awaited.get((unit, other), -1):
                    self._awaited[unit, other] = count
                    behind = self._dependencies.issued[other] - 1 - count
                    self.instructions.append(isa.Wait(unit=unit, on=other, behind=behind))
        self.instructions.append(instruction)

    def call(self, routine: Routine) -> None:
        self.routines.append(routine)
        self.emit(isa.CallHost(routine=len(self.routines) - 1))
