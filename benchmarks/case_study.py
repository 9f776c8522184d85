"""The case study of docs/explore.md: the best designs in `edge` under 2 mm², even and uneven, against Eyeriss's shape.

python benchmarks/case_study.py [NETWORK...]
"""

import os
import sys
from collections.abc import Iterator
from dataclasses import replace

from validation import markdown

from tilewright.commands.explore import LAYER_SECONDS
from tilewright.explore.analysis.baseline import rebuilt_baseline
from tilewright.explore.designs.generation import generate
from tilewright.explore.runs.store import open_store
from tilewright.explore.runs.workers import local_workers
from tilewright.explore.search.explorer import Explorer
from tilewright.explore.search.incumbents import best_of
from tilewright.explore.search.mix import Mix
from tilewright.formats.hardware import load_hardware
from tilewright.formats.space import load_space
from tilewright.formats.workloads import load_network
from tilewright.report.explore import figures, parts
from tilewright.search import Objective, prepare

BUDGET_MM2 = 2
HEADER = ("Network", "Design", "Area", "Energy", "Cycles", "EDP, J·cycles", "Of baseline", "Array", "In PE", "Outside")


def rows(name: str, explorer: Explorer) -> Iterator[tuple[str, ...]]:
    space = load_space("edge")
    found = {x: explorer.best(generate(replace(space, hierarchies=x), BUDGET_MM2))[0] for x in ("uneven", "even")}
    winner = best_of(found.values(), Objective.EDP)
    baseline = rebuilt_baseline(explorer, load_hardware("eyeriss"), space, winner.area_mm2)
    for label, point in (*((f"best {kind}", point) for kind, point in found.items()), ("Eyeriss-shaped", baseline)):
        described = (text.replace("|", "\\|") for text in parts(point.hardware))
        yield name, label, *figures(point), f"{point.edp / baseline.edp:.2f}", *described
        if point.gap:
            print(f"{name}, {label}: a layer is proven only within {point.gap:.1%}.", file=sys.stderr)


def main() -> None:
    prepare()
    table = []
    with open_store(None) as store, local_workers(os.cpu_count() or 1) as workers:
        for name in sys.argv[1:] or ("darknet19", "mobilenetv2"):
            table += rows(name, Explorer(Mix([load_network(name)], [1]), Objective.EDP, LAYER_SECONDS, store, workers))
    print(markdown(HEADER, table))


if __name__ == "__main__":
    main()
