"""The built-in networks, by name. `workload_file.network_yaml` prints one, or any other network, as a file."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from tilewright.formats.builtin import convolutional, transformers
from tilewright.formats.builtin.sketch import Sketch
from tilewright.formats.sizes import check_sizes, usual_names
from tilewright.workload import Network


class BuiltIn(NamedTuple):
    """`sizes` are what `--size` may set, with their defaults. A language model has a `config` in place of code."""

    description: str
    sizes: dict[str, int]
    build: Callable[..., str] | None = None
    config: dict[str, object] | None = None


_IMAGES = {"batch": 1}
_PROMPT = {"batch": 1, "sequence": 1024}


def _llama(description: str, phase: str) -> BuiltIn:
    config = {"name": f"llama-8b-{phase}", "phase": phase, "sizes": _PROMPT, **transformers.LLAMA_8B}
    return BuiltIn(description, _PROMPT, config=config)


NETWORKS = {
    "alexnet": BuiltIn("AlexNet in two groups, 227 × 227", _IMAGES, convolutional.alexnet),
    "vgg16": BuiltIn("VGG-16, 224 × 224", _IMAGES, convolutional.vgg16),
    "resnet18": BuiltIn("ResNet-18, 224 × 224", _IMAGES, convolutional.resnet18),
    "resnet50": BuiltIn("ResNet-50 v1.5, 224 × 224", _IMAGES, convolutional.resnet50),
    "mobilenetv2": BuiltIn("MobileNetV2, 224 × 224", _IMAGES, convolutional.mobilenetv2),
    "darknet19": BuiltIn("DarkNet-19, 224 × 224", _IMAGES, convolutional.darknet19),
    "bert-base": BuiltIn("BERT-base's encoder", {"batch": 1, "sequence": 128}, transformers.bert_base),
    "vit-b16": BuiltIn("ViT-B/16, 224 × 224", _IMAGES, transformers.vit_b16),
    "llama-8b-prefill": _llama("A Llama-style 8B model reading a prompt", "prefill"),
    "llama-8b-decode": _llama("A Llama-style 8B model making one token", "decode"),
}


def builtin_name(text: str) -> str | None:
    """The built-in network that a name means, whatever its case and punctuation: `ResNet-18` is `resnet18`."""
    return next((name for name in NETWORKS if _letters(name) == _letters(text)), None)


def builtin_network(name: str, sizes: Mapping[str, int] | None = None) -> Network:
    """Build the network with a name from `NETWORKS`."""
    entry = NETWORKS[name]
    if entry.build is None:
        from tilewright.formats.language.reader import read_language_model

        return read_language_model(entry.config or {}, name).network(sizes or {})
    given = usual_names(sizes or {})
    check_sizes(given, entry.sizes, name)
    sketch = Sketch()
    output = entry.build(sketch, **(entry.sizes | given))
    if defaults := [f"{size}={value}" for size, value in entry.sizes.items() if size not in given]:
        sketch.notes.append(f"Assumed {','.join(defaults)}; --size changes that.")
    return sketch.network(name, sketch.inputs, [output, *sketch.caches])


def _letters(name: str) -> str:
    return re.sub(r"[-_/ ]", "", name).lower()
