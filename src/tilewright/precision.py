"""Bit widths of a layer's operands."""

from typing import NamedTuple

MAX_BITS = 128


class Precision(NamedTuple):
    """Bits per element of each operand and of a partial sum. Zero leaves a width to someone else."""

    W: int = 0
    I: int = 0  # noqa: E741
    O: int = 0  # noqa: E741
    partial: int = 0

    def over(self, default: "Precision") -> "Precision":
        """These widths, with the open ones taken from `default`."""
        return Precision(*(own or other for own, other in zip(self, default, strict=True)))

    def of(self, operand: str) -> int:
        return self[self._fields.index(operand)]


class Widths(NamedTuple):
    """What `--bits` gives. W is for stored weights and KV for caches; a `group` of their elements shares a scale."""

    W: int = 0
    I: int = 0  # noqa: E741
    O: int = 0  # noqa: E741
    partial: int = 0
    KV: int = 0
    group: int = 0

    def over(self, default: "Widths") -> "Widths":
        return Widths(*(own or other for own, other in zip(self, default, strict=True)))

    @property
    def precision(self) -> Precision:
        return Precision(self.W, self.I, self.O, self.partial)
