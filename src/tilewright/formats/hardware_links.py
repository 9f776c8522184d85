"""The `links` and the MAC's `narrow` widths of a hardware file."""

from typing import Annotated, Literal

from pydantic import Field

from tilewright.errors import located
from tilewright.formats.fields import Bandwidth, Count, Duration, Energy, Share
from tilewright.formats.validation import Document
from tilewright.hardware import Link, Narrow
from tilewright.hardware.links import MAX_CHIPS
from tilewright.precision import MAX_BITS
from tilewright.units import format_energy

Chips = Annotated[Count, Field(le=MAX_CHIPS)]


class LinkEntry(Document):
    name: Annotated[str, Field(min_length=1, max_length=200)]
    chips: Annotated[Chips, Field(ge=2)]
    bandwidth: Bandwidth
    efficiency: Share = 1.0
    latency: Duration | None = None
    energy_per_bit: Energy = 0.0
    topology: Literal["switch", "ring", "torus"] = "switch"

    def link(self, clock_hz: float | None) -> Link:
        with located(f"link {self.name}"):
            speed, latency = self.bandwidth.bits_per_cycle(clock_hz), self.latency and self.latency.cycles(clock_hz)
        return Link(self.name, self.chips, speed, latency or 0, self.energy_per_bit, self.efficiency, self.topology)


class NarrowEntry(Document):
    bits: Annotated[Count, Field(le=MAX_BITS)]
    rate: Annotated[Count, Field(le=64)]
    energy: Energy

    @property
    def narrow(self) -> Narrow:
        return Narrow(self.bits, self.rate, self.energy)


def link_to_dict(link: Link) -> dict[str, object]:
    return {
        "name": link.name,
        "chips": link.chips,
        "bandwidth": f"{link.bits_per_cycle!r} bit/cycle",
        "efficiency": link.efficiency,
        "latency": f"{link.latency_cycles} cycles",
        "energy_per_bit": format_energy(link.pj_per_bit, exact=True),
        "topology": link.topology,
    }


def narrow_to_dict(narrow: Narrow) -> dict[str, object]:
    return {"bits": narrow.bits, "rate": narrow.rate, "energy": format_energy(narrow.energy_pj, exact=True)}
