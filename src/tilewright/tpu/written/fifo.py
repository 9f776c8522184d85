"""The weight FIFO."""

from collections import deque
from dataclasses import dataclass

from tilewright.errors import UserError
from tilewright.tpu.numbers import Values
from tilewright.units import format_size


@dataclass
class Entry:
    """The block of one `read_weights`. Its room is free from `last_use`, once it has been released."""

    weights: Values
    integer: bool
    size: int
    arrival: int
    last_use: int = 0


class Fifo:
    def __init__(self, capacity: int) -> None:
        self._capacity = self._free = capacity
        self._queued: deque[Entry] = deque()
        self._released: deque[tuple[int, int]] = deque()

    def make_room(self, size: int) -> int:
        """Claim room for a block, and return the cycle from which it is free."""
        free_from = 0
        while self._free < size:
            if not self._released:
                raise UserError(
                    f"the FIFO holds {format_size(8 * self._capacity)}, and this block of {format_size(8 * size)} "
                    f"does not fit behind the {len(self._queued)} that no matmul has taken. "
                    "Read fewer weights, or put a matmul first."
                )
            released, last_use = self._released.popleft()
            self._free += released
            free_from = max(free_from, last_use)
        self._free -= size
        return free_from

    def push(self, entry: Entry) -> None:
        self._queued.append(entry)

    def head(self) -> Entry:
        if not self._queued:
            raise UserError("the weight FIFO is empty. Put a read_weights before it.")
        return self._queued[0]

    def release(self) -> None:
        entry = self._queued.popleft()
        self._released.append((entry.size, entry.last_use))
