"""A memory's bytes, which refuses addresses out of range and reads of what was never written."""

from typing import Any

import numpy as np

from tilewright.errors import UserError
from tilewright.tpu.numbers import Values
from tilewright.tpu.written.accesses import Access, Space
from tilewright.tpu.written.patterns import places


class Store:
    """It starts with an array's bytes at address 0. The system commits the rest only as it is used."""

    def __init__(self, size: int, start: Values | None = None) -> None:
        self.content, self._marks = np.zeros(size, np.uint8), np.zeros(size, np.uint8)
        if start is not None:
            self.content[: start.nbytes] = np.ascontiguousarray(start).reshape(-1).view(np.uint8)
            self._marks[: start.nbytes] = 0xFF

    def read(self, access: Access, dtype: np.dtype[Any], padding: float = 0) -> Values:
        elements, marks, offsets, real = self._locate(access, dtype)
        if (marks[offsets[real]] != np.iinfo(marks.dtype).max).any():
            raise UserError(
                f"it reads {access}, and nothing has written them all. Write them first, or check the address."
            )
        found = np.full(real.shape, padding, dtype)
        found[real] = elements[offsets[real]]
        return found

    def write(self, access: Access, values: Values) -> None:
        elements, marks, offsets, _ = self._locate(access, values.dtype)
        elements[offsets], marks[offsets] = values, np.iinfo(marks.dtype).max

    def _locate(self, access: Access, dtype: np.dtype[Any]) -> tuple[Values, Values, Values, Values]:
        """The elements and the marks of the access's span, and its places among them."""
        if access.start < 0 or access.stop > len(self.content):
            size = len(self.content) // (4 if access.space is Space.ACCUMULATORS else 1)
            raise UserError(f"{access} are out of range: there are {size:,}. Lower the address or the sizes.")
        part, (offsets, real) = slice(access.start, access.stop), places(access.pattern, access.box)
        origin = (access.address - access.start) // access.itemsize
        return self.content[part].view(dtype), self._marks[part].view(f"u{dtype.itemsize}"), offsets + origin, real
