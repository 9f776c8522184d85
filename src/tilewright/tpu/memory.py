"""A memory's bytes, which refuses addresses out of range and reads of what was never written."""

from bisect import bisect_right
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from tilewright.errors import UserError
from tilewright.tpu.accesses import Access, Space
from tilewright.tpu.numbers import Values
from tilewright.tpu.patterns import gather
from tilewright.tpu.program import Segment

_WRITTEN = 0xFF


class _Bank(NamedTuple):
    """`marks` has a byte for each of `content`; None for constants, which are all there and cannot be written."""

    address: int
    content: Values
    marks: Values | None


class Store:
    """Constants are held without a copy, and the system commits the writable part only as it is used."""

    def __init__(self, size: int, writable: range, constants: Iterable[Segment] = ()) -> None:
        self._size = size
        self.content, self._marks = np.zeros(len(writable), np.uint8), np.zeros(len(writable), np.uint8)
        banks = [_Bank(x.address, np.ascontiguousarray(x.content).reshape(-1).view(np.uint8), None) for x in constants]
        self._banks = sorted([_Bank(writable.start, self.content, self._marks), *banks], key=lambda x: x.address)
        self._addresses = [bank.address for bank in self._banks]

    def read(self, access: Access, dtype: np.dtype[Any], padding: float = 0) -> Values:
        """The box's values, which may be a view of the memory."""
        bank, part = self._locate(access)
        if bank.marks is not None and not bank.marks[part].min():
            marks = np.dtype(f"u{access.itemsize}")
            if _box(bank.marks[part], marks, access, np.iinfo(marks).max).min() < np.iinfo(marks).max:
                raise _unwritten(access)
        return _box(bank.content[part], dtype, access, padding)

    def writable(self, access: Access, dtype: np.dtype[Any]) -> Values:
        """A view of a plain box, which counts as written from now on."""
        bank, part = self._locate(access)
        if bank.marks is None:
            raise UserError(f"it writes {access}, which hold constants. Write past them.")
        marks = np.dtype(f"u{access.itemsize}")
        _box(bank.marks[part], marks, access, 0).fill(np.iinfo(marks).max)
        return _box(bank.content[part], dtype, access, 0)

    def mark(self, start: int, stop: int) -> None:
        """Count a range as written, for whoever fills `content` directly."""
        self._marks[start:stop] = _WRITTEN

    def _locate(self, access: Access) -> tuple[_Bank, slice]:
        if access.start < 0 or access.stop > self._size:
            size = self._size // 4 if access.space is Space.ACCUMULATORS else self._size
            raise UserError(f"{access} are out of range: there are {size:,}. Lower the address or the sizes.")
        bank = self._banks[bisect_right(self._addresses, access.start) - 1]
        if not bank.address <= access.start < access.stop <= bank.address + len(bank.content):
            raise _unwritten(access)
        return bank, slice(access.start - bank.address, access.stop - bank.address)


def _box(spanned: Values, dtype: np.dtype[Any], access: Access, padding: float) -> Values:
    origin = (access.address - access.start) // access.itemsize
    return gather(spanned.view(dtype), origin, access.pattern, access.box, padding)


def _unwritten(access: Access) -> UserError:
    return UserError(f"it reads {access}, and nothing has written them all. Write them first, or check the address.")
