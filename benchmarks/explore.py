"""How long `tilewright explore` takes on ResNet-18: with one worker, with two, and with ten times the designs.

python benchmarks/explore.py  # on Linux, with two idle cores

The first two are run in turns, and give their medians.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import measure
from validation import markdown

from tilewright.formats.documents import dump_yaml, load_yaml
from tilewright.formats.presets import find

TURNS = 7
HEADER = ("Space", "Workers", "Designs", "Mapped", "Layers mapped", "Front", "Seconds", "CPU seconds", "Memory, MB")


class Run(NamedTuple):
    space: str
    workers: int
    designs: int
    mapped: int
    layers: int
    front: int
    seconds: float
    cpu_seconds: float
    megabytes: float

    def row(self) -> tuple[str, ...]:
        return self.space, *(f"{x:,}" for x in self[1:6]), *(f"{x:,.1f}" for x in self[6:])


def run(space: str, workers: int, area: str = "2 mm2") -> Run:
    """The whole command, from the start of Python to its last line."""
    options = "--space", space, "--area", area, "--workers", workers, "--json"
    ran = measure.run(measure.TILEWRIGHT, "explore", "resnet18", *options, family=True)
    result = json.loads(ran.output)
    counts = result["considered"], result["mapped"], result["layers_mapped"], len(result["pareto"])
    done = Run(Path(space).stem, workers, *counts, ran.seconds, ran.cpu_seconds, ran.peak_mb)
    print(*done.row(), sep=" | ", file=sys.stderr)
    return done


def write_wider_space(folder: Path) -> str:
    """`edge` with more memories in its pool."""
    space = load_yaml(find("edge", "spaces"))
    space["pool"]["in_pe"].append({"size": "4 B", "width": ["8 bit", "16 bit"]})
    space["pool"]["outside_pe"].append({"size": "8 KiB", "width": ["64 bit", "256 bit"]})
    (folder / "wider.yaml").write_text(dump_yaml(space))
    return str(folder / "wider.yaml")


def main() -> None:
    run("edge", 2, "0.3 mm2")  # compiles, if nothing has yet
    turns = [(run("edge", 2), run("edge", 1)) for _ in range(TURNS)]
    two, one = (sorted(runs, key=lambda x: x.seconds)[TURNS // 2] for runs in zip(*turns, strict=True))
    with tempfile.TemporaryDirectory() as folder:
        wider = run(write_wider_space(Path(folder)), 2)
    print(markdown(HEADER, (x.row() for x in (two, one, wider))))
    ratios = [alone.seconds / paired.seconds for paired, alone in turns]
    spread = f"{min(ratios):.2f} to {max(ratios):.2f} in single turns"
    print(f"\nTwo workers are {one.seconds / two.seconds:.2f} times as fast as one ({spread}).")
    print(f"{wider.designs / two.designs:.1f} times the designs take {wider.seconds / two.seconds:.1f} times as long.")


if __name__ == "__main__":
    main()
