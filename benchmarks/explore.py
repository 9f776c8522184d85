"""How long `tilewright explore` takes: whole commands, from the start of Python to their last line.

python benchmarks/explore.py [CASE...]  # on Linux, with two idle cores
"""

import json
import sys
import tempfile
from pathlib import Path

import measure
from validation import markdown

from tilewright.formats.documents import dump_yaml, load_yaml
from tilewright.formats.presets import find

HEADER = ("Case", "Designs", "Mapped", "Open", "Front", "Best EDP, J·cycles", "Seconds", "CPU seconds", "Memory, MB")
NPU_SPACE = {
    "node": "22 nm",
    "clock": "800 MHz",
    "bits": {"W": 8, "I": 8, "O": 8, "partial": 32},
    "arrays": ["16x16", "32x32", "64x32"],
    "unrollings": [[["filters", "groups"], ["reduction", "positions"]]],
    "pool": {
        "in_pe": {"size": "4 B", "width": "32 bit"},
        "outside_pe": {"size": ["32 KiB", "128 KiB", "512 KiB"], "width": "256 bit"},
    },
    "dram": {"width": "64 bit", "energy": "320 pJ", "bandwidth": "6.4 GB/s"},
    "rules": {"levels_in_pe": [0, 1], "levels_outside_pe": [1, 1], "banks": 4, "hierarchies": "even"},
}
SIZES = ",".join(f"{round(64 * 2 ** (step / 3))}KiB" for step in range(20))
EDGE = ("resnet18", "--area", "2 mm2")
CASES = {
    "best": ("mobilenetv2", "--space", "npu-space.yaml", "--area", "3 mm2", "--best"),
    "front": EDGE,
    "layerwise": (*EDGE, "--layerwise"),
    "one-worker": (*EDGE, "--layerwise", "--workers", 1),
    "million": (*EDGE, "--space", "wider.yaml", "--layerwise", "--best"),
    "sweep": ("resnet50", "--arch", "npu", "--vary", f"sram.size={SIZES}"),
}


def write_spaces(folder: Path) -> None:
    """The wider one is `edge` with more memories in its pool."""
    space = load_yaml(find("edge", "spaces"))
    space["pool"]["in_pe"].append({"size": ["4 B", "16 B"], "width": ["8 bit", "16 bit"]})
    space["pool"]["outside_pe"].append({"size": ["8 KiB", "16 KiB"], "width": ["64 bit", "256 bit"]})
    (folder / "wider.yaml").write_text(dump_yaml(space))
    (folder / "npu-space.yaml").write_text(dump_yaml(NPU_SPACE))


def row(case: str, folder: Path) -> tuple[str, ...]:
    ran = measure.run(measure.TILEWRIGHT, "explore", *CASES[case], "--json", cwd=folder, family=True)
    result = json.loads(ran.output)
    counts = result["considered"], result["mapped"], result["open"], len(result["pareto"])
    figures = (
        result["chosen"]["energy_pj"] * result["chosen"]["cycles"] / 1e12,
        ran.seconds,
        ran.cpu_seconds,
        ran.peak_mb,
    )
    cells = case, *(f"{count:,}" for count in counts), *(f"{figure:,.0f}" for figure in figures)
    print(*cells, sep=" | ", file=sys.stderr)
    return cells


def main() -> None:
    measure.run(measure.TILEWRIGHT, "explore", "resnet18", "--area", "0.3 mm2", "--effort", 1)  # compiles, if need be
    with tempfile.TemporaryDirectory() as folder:
        write_spaces(Path(folder))
        print(markdown(HEADER, [row(case, Path(folder)) for case in sys.argv[1:] or CASES]))


if __name__ == "__main__":
    main()
