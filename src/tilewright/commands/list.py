"""`list`: the built-ins."""

from dataclasses import dataclass

from tilewright.formats.presets import KINDS, Preset, presets
from tilewright.viewable import Viewable


@dataclass(frozen=True)
class Listing(Viewable):
    presets: tuple[Preset, ...]

    def to_dict(self) -> dict[str, object]:
        return {"format": 1} | {
            kind: [{"name": x.name, "summary": x.summary} for x in self.presets if x.kind == kind] for kind in KINDS
        }


def list() -> Listing:
    """The built-in networks, accelerators, spaces and GPUs."""
    return Listing(tuple(presets().values()))
