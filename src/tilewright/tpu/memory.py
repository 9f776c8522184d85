"""A memory's bytes, which refuses addresses out of range and reads of what was never written."""

from bisect import bisect_right
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from tilewright.errors import UserError
from tilewright.tpu.accesses import Access, Space, Stamps
from tilewright.tpu.numbers import Values
from tilewright.tpu.patterns import gather
from tilewright.tpu.program import Segment

_WRITTEN = 0xFF


class _Bank(NamedTuple):
    address: int
    content: Values


class Store:
    """Constants are held without a copy, and the system commits the writable part only as it is used.

    Unbroken writes are noted as ranges. Only a write with gaps marks its bytes one by one.
    """

    def __init__(self, size: int, writable: range, constants: Iterable[Segment] = ()) -> None:
        self._size = size
        self.content, self._marks = np.zeros(len(writable), np.uint8), np.zeros(len(writable), np.uint8)
        self._unbroken = Stamps()
        banks = [_Bank(x.address, x.raw) for x in constants]
        self._banks = sorted([_Bank(writable.start, self.content), *banks], key=lambda x: x.address)
        self._addresses = [bank.address for bank in self._banks]

    def read(self, access: Access, dtype: np.dtype[Any], padding: float = 0) -> Values:
        """The box's values, which may be a view of the memory."""
        bank, part = self._locate(access)
        if bank.content is self.content and not self._is_written(access, part):
            raise _unwritten(access)
        return _box(bank.content[part], dtype, access, padding)

    def writable(self, access: Access, dtype: np.dtype[Any]) -> Values:
        """A view of a plain box, which counts as written from now on."""
        bank, part = self._locate(access)
        if bank.content is not self.content:
            raise UserError(f"it writes {access}, which hold constants. Write past them.")
        if access.box.size * access.itemsize == access.stop - access.start:
            self.mark(part.start, part.stop)
        else:
            marks = np.dtype(f"u{access.itemsize}")
            _box(self._marks[part], marks, access, 0).fill(np.iinfo(marks).max)
        return _box(self.content[part], dtype, access, 0)

    def mark(self, start: int, stop: int) -> None:
        """Count a range as written, for whoever fills `content` directly."""
        if start < stop:
            self._unbroken.stamp(start, stop, 0)

    def _is_written(self, access: Access, part: slice) -> bool:
        if min(self._unbroken.within(part.start, part.stop)) == 0:
            return True
        for unbroken in self._unbroken.stamped(part.start, part.stop):
            self._marks[unbroken] = _WRITTEN
        if self._marks[part].min():
            self.mark(part.start, part.stop)
            return True
        marks = np.dtype(f"u{access.itemsize}")
        return bool(_box(self._marks[part], marks, access, np.iinfo(marks).max).min() == np.iinfo(marks).max)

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
