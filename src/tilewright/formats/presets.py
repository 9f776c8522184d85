"""The built-ins. Networks are built by code; the others are YAML files whose first line says what they are."""

from pathlib import Path
from typing import Literal, NamedTuple, get_args

from tilewright.errors import UserError, suggestion
from tilewright.formats.documents import Source, dump_yaml
from tilewright.formats.networks import NETWORKS, builtin_network

Kind = Literal["networks", "accelerators", "spaces", "gpus"]
KINDS: tuple[Kind, ...] = get_args(Kind)
_FOLDER = Path(__file__).parents[1] / "presets"


class Preset(NamedTuple):
    kind: Kind
    name: str

    @property
    def path(self) -> Path:
        return _FOLDER / ("accelerators" if self.kind == "gpus" else self.kind) / f"{self.name}.yaml"

    @property
    def text(self) -> str:
        """YAML that, saved as a file, means the same as the name."""
        if self.kind != "networks":
            return self.path.read_text(encoding="utf-8")
        if config := NETWORKS[self.name].config:
            return f"# {self.summary}\n{dump_yaml(config)}"
        from tilewright.formats.workload_file import network_yaml

        return f"# {self.summary}\n{network_yaml(builtin_network(self.name))}"

    @property
    def summary(self) -> str:
        if self.kind == "networks":
            network = NETWORKS[self.name]
            return f"{network.description} ({','.join(f'{name}={size}' for name, size in network.sizes.items())})"
        first = self.text.partition("\n")[0]
        return first.lstrip("# ") if first.startswith("#") else ""


def presets(*kinds: Kind) -> dict[str, Preset]:
    """The built-ins of the given kinds, or of all, by name."""
    return {name: Preset(kind, name) for kind in kinds or KINDS for name in _names(kind)}


def _names(kind: Kind) -> list[str]:
    if kind == "gpus":  # the accelerators that `kernel` takes too
        return [name for name, preset in presets("accelerators").items() if "\nkernel:" in preset.text]
    return list(NETWORKS) if kind == "networks" else sorted(path.stem for path in (_FOLDER / kind).glob("*.yaml"))


def find(name: Source, kind: Literal["accelerators", "spaces", "gpus"]) -> Path:
    """The file of a built-in, or else the user's own. A file with a built-in's name is reached as `./name`."""
    known = presets(kind)
    if isinstance(name, str) and name.lower() in known:
        return known[name.lower()].path
    path = Path(name)
    if path.suffix or len(path.parts) > 1 or len(path.name.encode(errors="replace")) > 255 or path.is_file():
        return path
    raise UserError(f"{name} is no file and none of the built-in {kind}. {suggestion(name, known)}")
