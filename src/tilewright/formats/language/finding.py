"""Whether a workload is a language model's configuration: a built-in's, a file's, a folder's, or a value's."""

import re
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilewright.errors import UserError, located
from tilewright.formats.documents import Source, load_data, parse_yaml, read_text
from tilewright.formats.networks import NETWORKS, builtin_name

if TYPE_CHECKING:
    from tilewright.formats.language.reader import LanguageModel

MAX_BYTES = 2**22

_KEYS = ("model_type", "architectures", "num_hidden_layers")
_KEY = re.compile(rf"""(^|[{{,"'])\s*({"|".join(_KEYS)})["']?\s*:""", re.MULTILINE)


def language_model(workload: Any) -> "LanguageModel | None":
    if isinstance(workload, str) and (name := builtin_name(workload)):
        workload = NETWORKS[name].config
    found = _in_file(workload) if isinstance(workload, str | PathLike) else _in_value(workload)
    if not found or not isinstance(found[0], dict) or found[0].keys().isdisjoint(_KEYS):
        return None
    from tilewright.formats.language.reader import read_language_model

    data, name, source = found
    with located(source):
        return read_language_model(data, name)


def _in_value(workload: Any) -> tuple[Any, str, Source]:
    """A dict, or a configuration of `transformers`."""
    data = workload.to_dict() if hasattr(workload, "model_type") and hasattr(workload, "to_dict") else workload
    return data, str(data.get("model_type")) if isinstance(data, dict) else "", "the configuration"


def _in_file(workload: Source) -> tuple[Any, str, Source] | None:
    path = Path(workload)
    text = ""
    with suppress(OSError, ValueError, UserError):  # an einsum is no path, and the other readers explain a bad file
        if (path / "config.json").is_file():
            path /= "config.json"
        if path.is_file() and path.stat().st_size <= MAX_BYTES:
            text = read_text(path)
    if not _KEY.search(text):
        return None
    name = path.absolute().parent.name if path.name == "config.json" else path.stem
    return load_data(path) if path.suffix.lower() == ".json" else parse_yaml(text, path), name or path.stem, path
