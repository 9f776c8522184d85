"""How true the advice of `map` is, and what it costs: against planning every doubling in full.

python benchmarks/advice.py [WORKLOAD ARCH]...
"""

import sys
import time

from validation import markdown

import tilewright
from tilewright.explore.analysis.advice import advice
from tilewright.explore.analysis.doubling import doubled
from tilewright.hardware import Schedule
from tilewright.search import Objective, plan_network, prepare

CASES = [
    (network, arch)
    for network in ("resnet18", "mobilenetv2", "bert-base")
    for arch in ("eyeriss", "tpu-v1", "tpu-v2", "npu")
]
HEADER = (
    "Network",
    "Accelerator",
    "Named",
    "Quoted",
    "Planned in full",
    "Best of all",
    "Its gain",
    "Time over the search's",
)


def row(workload: str, arch: str) -> tuple[str, ...]:
    start = time.process_time()
    result = tilewright.map(workload, arch, threads=1)
    searched = time.process_time()
    gains = advice(result, Objective.EDP, Schedule(result.settings.schedule))
    share = (time.process_time() - searched) / (searched - start)
    true = {}
    for doubling in (x for x in doubled(result.hardware) if not x.port):
        try:
            true[doubling.part] = 1 - plan_network(result.network, doubling.hardware, threads=1).cycles / result.cycles
        except tilewright.DoesNotFit:
            continue
    named, best = gains[0].doubling.part if gains else "", max(true, key=true.__getitem__)
    quoted = (f"{gains[0].cycles:.1%}", f"{true[named]:.1%}") if gains else ("", "")
    cells = result.network.name, result.hardware.name, named, *quoted, best, f"{true[best]:.1%}", f"{share:.2f}"
    print(*cells, sep=" | ", file=sys.stderr)
    return cells


if __name__ == "__main__":
    prepare()
    print(markdown(HEADER, [row(*case) for case in list(zip(sys.argv[1::2], sys.argv[2::2], strict=True)) or CASES]))
