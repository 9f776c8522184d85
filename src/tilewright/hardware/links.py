"""Links between chips, and what a collective costs on them."""

import math
from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import Literal, NamedTuple

from tilewright.errors import UserError

MAX_CHIPS = 4096


class Collective(StrEnum):
    ALL_REDUCE = "all_reduce"
    ALL_GATHER = "all_gather"
    REDUCE_SCATTER = "reduce_scatter"
    ALL_TO_ALL = "all_to_all"
    SEND = "send"


class Link(NamedTuple):
    """What joins up to `chips` chips. Each sends `bits_per_cycle` in all, and receives as many at once."""

    name: str
    chips: int
    bits_per_cycle: float
    latency_cycles: int = 0
    pj_per_bit: float = 0.0
    efficiency: float = 1.0
    topology: Literal["switch", "ring", "torus"] = "switch"

    def side(self, peers: int) -> int:
        """The chips along one dimension."""
        return {"switch": 2, "ring": peers, "torus": max(2, math.ceil(math.sqrt(peers)))}[self.topology]

    def hops(self, peers: int) -> int:
        """From a chip to the farthest one, going both ways round."""
        return self.side(peers) // 2 * (2 if self.topology == "torus" and peers > 2 else 1)


class Exchange(NamedTuple):
    """One chip's part in a collective."""

    latency_cycles: int = 0
    cycles: float = 0.0
    energy_pj: float = 0.0


def exchange(links: Sequence[Link], collective: Collective, bits: float, chips: int, pitch: int = 1) -> Exchange:
    """A collective among `chips` chips that lie `pitch` apart. `bits` is the larger of a chip's input and output.

    It runs level by level: over the nearest link first, so that each chip takes only its share over the next.
    """
    latency, cycles, energy_pj = 0, 0.0, 0.0
    for link, inside, reached in _levels(links, chips, pitch):
        peers = -(-reached // inside)
        rounds, sent = 1 + (collective is Collective.ALL_REDUCE), bits / inside * (peers - 1) / peers
        if collective is Collective.ALL_TO_ALL:
            sent = bits * (reached - inside) / chips * max(1, link.hops(peers) / 2)
        if collective is Collective.SEND:
            sent = bits
        latency += rounds * link.hops(peers) * link.latency_cycles
        cycles += rounds * sent / (link.bits_per_cycle * link.efficiency)
        energy_pj += rounds * sent * link.pj_per_bit
    return Exchange(latency, cycles, energy_pj)


def _levels(links: Sequence[Link], chips: int, pitch: int) -> Iterator[tuple[Link, int, int]]:
    """Each link in use, with the chips that nearer links join and those that it does."""
    inside = 1
    for link in links:
        if (reached := min(chips, link.chips // pitch)) > inside:
            yield link, inside, reached
            inside = reached
    if inside < chips:
        raise UserError(f"No link joins {chips * pitch:,} chips. Add one under `links`, or use fewer chips.")
