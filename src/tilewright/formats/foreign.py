"""Other tools' files that we do not read, recognised so that the message can name the tool and the way on."""

import re
from pathlib import Path
from typing import NamedTuple

from tilewright.errors import UserError
from tilewright.formats.documents import Source


class _Kind(NamedTuple):
    signs: tuple[str, ...]  # patterns that the text has all of
    what: str
    way_on: str


_OWN_HARDWARE = "Write it as a hardware file, starting from `tilewright show eyeriss`."
_OWN_WORKLOAD = "Give the ONNX model, an einsum, or a workload file like that of `tilewright show resnet18`."
_OWN_PINS = "Write what should stay fixed as a constraints file, or let the search find the mapping."
_KINDS = (
    _Kind(
        (r"^cores *:",),
        "a system of several cores for Stream",
        "Give one core, with its DRAM after a comma: --arch cores/tpu_like.yaml,cores/offchip.yaml.",
    ),
    _Kind((r"^type *: *aie", r"^memory *:"), "an AIE tile for Stream", _OWN_HARDWARE),
    _Kind((r"^[- ]*(intra_core_tiling|inter_core_tiling|fused_groups) *:",), "a mapping for Stream", _OWN_PINS),
    _Kind((r"^arch *:", r"^ +(- +!|nodes *:)"), "an architecture for AccelForge", _OWN_HARDWARE),
    _Kind((r"^workload *:", r"^ +einsums *:"), "a workload for AccelForge", _OWN_WORKLOAD),
    _Kind((r"^mapping *:", r"^ +(- +!|nodes *:)"), "a mapping for AccelForge", _OWN_PINS),
    _Kind(
        (r"^\s*(arch|problem|mapping|mapspace|mapper) *[:=]\s*[{(]", r"^\s*[\w-]+ *= *[^\n]+;"),
        "a file for Timeloop in libconfig's syntax",
        "Give its YAML form.",
    ),
    _Kind((r"^\s*standard *= *\w*(DDR|HBM)",), "a DRAM for Ramulator", "Give SCALE-Sim's own .cfg file."),
    _Kind((r"^\s*Network +\w+ *\{", r"^\s*Layer +\S+ *\{"), "a mapping for MAESTRO", _OWN_WORKLOAD),
)
_PYTHON_TOOLS = {r"\bzigzag\b|operand_precision": "ZigZag", r"\bstream\.": "Stream", r"\btvm\b": "TVM"}


def refuse_foreign(text: str, source: Source) -> None:
    if Path(source).suffix.lower() in (".py", ".ipynb"):
        tool = next((f" for {name}" for sign, name in _PYTHON_TOOLS.items() if re.search(sign, text)), "")
        raise UserError(
            f"{source} is a Python program{tool}, and no code in a file is run. Give YAML, as ZigZag and Stream take "
            "since 2024, or ONNX. From Python, tilewright.map also takes a PyTorch module."
        )
    for kind in _KINDS:
        if all(re.search(sign, text, re.MULTILINE) for sign in kind.signs):
            raise UserError(f"{source} is {kind.what}, which Tilewright does not read. {kind.way_on}")
