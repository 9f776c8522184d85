"""One step of a language model, in the terms of those who serve it."""

from typing import NamedTuple

PHASES = ("prefill", "decode")


class Tokens(NamedTuple):
    phase: str
    batch: int
    sequence: int

    @property
    def read(self) -> int:
        """Those that the step reads."""
        return self.batch * (self.sequence if self.phase == "prefill" else 1)


class Service(NamedTuple):
    """None without a clock. The energy is that of all chips, and with a clock includes what they leak."""

    seconds: float | None
    tokens_per_second: float | None
    joules_per_token: float
