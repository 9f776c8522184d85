"""The case study of docs/explore.md: the best designs in `edge` under 2 mm², against Eyeriss's shape.

python benchmarks/case_study.py [NETWORK...]
"""

import sys
from collections.abc import Iterator

from validation import markdown

import tilewright
from tilewright.report.explore import figures, notes, parts

HEADER = ("Network", "Design", "Area", "Energy", "Cycles", "EDP, J·cycles", "Of baseline", "Array", "In PE", "Outside")


def rows(name: str) -> Iterator[tuple[str, ...]]:
    fused = tilewright.explore(name, "edge", "2 mm2", best=True, baseline="eyeriss")
    apart = tilewright.explore(name, "edge", "2 mm2", best=True, layerwise=True)
    print(name, *notes(fused), sep="\n", file=sys.stderr)
    points = {"best, fused": fused.chosen, "best, layer by layer": apart.chosen, "Eyeriss-shaped": fused.baseline}
    for label, point in points.items():
        described = (text.replace("|", "\\|") for text in parts(point.hardware))
        yield name, label, *figures(point), f"{point.edp / fused.baseline.edp:.2f}", *described


if __name__ == "__main__":
    print(markdown(HEADER, [row for name in sys.argv[1:] or ["mobilenetv2"] for row in rows(name)]))
