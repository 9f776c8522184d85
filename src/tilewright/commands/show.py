"""`show`: a built-in as a file to copy and edit."""

from dataclasses import asdict, dataclass

from tilewright.commands.arguments import checked
from tilewright.errors import UserError, suggestion
from tilewright.formats.documents import parse_yaml
from tilewright.formats.networks import builtin_name
from tilewright.formats.presets import presets
from tilewright.viewable import Viewable


@dataclass(frozen=True)
class Shown(Viewable):
    name: str
    kind: str
    yaml: str

    def to_dict(self) -> dict[str, object]:
        return {"format": 1, **asdict(self), "content": parse_yaml(self.yaml, self.name)}

    def __str__(self) -> str:
        return self.yaml


@checked
def show(name: str) -> Shown:
    """The YAML of a built-in. Saved as a file, it means the same as the name."""
    known = presets()
    if not (preset := known.get(builtin_name(name) or name.lower())):
        raise UserError(f"Nothing built in is called {name}. {suggestion(name, known)}")
    return Shown(preset.name, preset.kind, preset.text)
