"""The built-in networks, accelerators, spaces and GPUs: YAML files whose first line says what they are."""

from pathlib import Path
from typing import Literal, NamedTuple, get_args

from tilewright.errors import UserError
from tilewright.formats.documents import Source, suggestion

Kind = Literal["networks", "accelerators", "spaces", "gpus"]
KINDS: tuple[Kind, ...] = get_args(Kind)
_FOLDER = Path(__file__).parents[1] / "presets"


class Preset(NamedTuple):
    kind: Kind
    name: str
    path: Path

    @property
    def text(self) -> str:
        return self.path.read_text(encoding="utf-8")

    @property
    def summary(self) -> str:
        """The comment on the file's first line."""
        first = self.text.partition("\n")[0]
        return first.lstrip("# ") if first.startswith("#") else ""


def presets(*kinds: Kind) -> dict[str, Preset]:
    """The built-ins of the given kinds, or of all, by name."""
    return {
        path.stem: Preset(kind, path.stem, path)
        for kind in kinds or KINDS
        for path in sorted((_FOLDER / kind).glob("*.yaml"))
    }


def find(name: Source, *kinds: Kind) -> Path:
    """The file of a built-in, or else the user's own. A file with a built-in's name is reached as `./name`."""
    known = presets(*kinds)
    if isinstance(name, str) and name.lower() in known:
        return known[name.lower()].path
    path = Path(name)
    if path.suffix or len(path.parts) > 1 or len(path.name) > 255 or path.exists():
        return path
    raise UserError(
        f"{name} is no file and none of the built-in {' or '.join(kinds or KINDS)}. {suggestion(name, known)}"
    )
