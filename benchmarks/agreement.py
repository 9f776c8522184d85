"""The model against the executor: counts on random mappings, and cycles on the optimal mappings of real layers."""

import argparse
import statistics
import sys
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from peers import zigzag_inputs
from validation import markdown

from tilewright.commands.check import check
from tilewright.formats.hardware import load_hardware
from tilewright.formats.workloads import load_network
from tilewright.hardware import Hardware
from tilewright.search import Objective, map_network

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from generators import features, random_case

AIM = 0.05
SEARCH_SECONDS = 600  # ample, so that the mappings do not depend on how busy the machine is


class Run(NamedTuple):
    network: str
    layer: str
    proven: bool
    agrees: bool
    error: float
    seconds: float  # of CPU time


def random_mappings(first: int, cases: int) -> bool:
    used, differing = Counter(), Counter()
    for seed in range(first, first + cases):
        case = random_case(seed)
        present = ["all", *(name for name, there in features(*case).items() if there)]
        used.update(present)
        if differences := check(*case, seed=seed).differences:
            differing.update(present)
            print(f"Seed {seed}: {differences[0]}", file=sys.stderr)
    rows = ((name, f"{count:,}", differing[name]) for name, count in used.most_common())
    print(markdown(("Random cases", "Run", "With any difference"), rows), end="\n\n")
    return not differing


def optimal_mappings(network: str, hardware: Hardware, objective: Objective) -> list[Run]:
    print(f"Mapping and running {network} on {hardware.name} for {objective}", file=sys.stderr)
    plans = map_network(load_network(network), hardware, objective=objective, time_limit=SEARCH_SECONDS).layers
    runs = []
    for plan in {plan.layer.anonymous(): plan for plan in reversed(plans)}.values():
        start = time.process_time()
        result = check(plan.layer, hardware, plan.mapping)
        seconds = time.process_time() - start
        runs.append(Run(network, plan.layer.name, plan.gap == 0, result.agrees, result.cycle_error, seconds))
        if abs(result.cycle_error) > AIM:
            print(f"  {plan.layer.name}: {result.cycle_error:+.1%}, {result.cost.bottleneck}", file=sys.stderr)
    return runs


def spread(label: str, runs: list[Run]) -> tuple[object, ...]:
    errors = sorted(abs(run.error) for run in runs)
    extremes = (pick(runs, key=lambda run: run.error) for pick in (min, max))
    return (
        label,
        f"{sum(error <= AIM for error in errors)} of {len(errors)}",
        f"{statistics.median(errors):.1%}",
        f"{errors[-(-9 * len(errors) // 10) - 1]:.1%}",
        *(f"{run.error:+.1%} ({run.network} {run.layer})" for run in extremes),
        sum(not run.agrees for run in runs),
        sum(not run.proven for run in runs),
        f"{max(run.seconds for run in runs):.1f} s",
    )


def real_layers(networks: list[str], accelerators: list[Hardware], objectives: list[Objective]) -> bool:
    groups = {
        f"{hardware.name}, {objective}": [run for x in networks for run in optimal_mappings(x, hardware, objective)]
        for hardware in accelerators
        for objective in objectives
    }
    groups["All"] = [run for runs in groups.values() for run in runs]
    header = ("Optimal mappings", f"Cycles within {AIM:.0%}", "Median", "90th percentile", "Lowest", "Highest")
    rows = (spread(*group) for group in groups.items())
    print(markdown((*header, "Counts differ", "Not proven optimal", "Longest run"), rows))
    return all(run.agrees for run in groups["All"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=0, help="the first case's")
    parser.add_argument("--networks", nargs="*", default=["resnet18", "mobilenetv2"])
    parser.add_argument("--arch", nargs="*", default=["eyeriss", "tpu-v1"])
    parser.add_argument("--zigzag", nargs="*", default=["tpu_like", "eyeriss_like"], help="ZigZag's accelerators")
    parser.add_argument("--objectives", nargs="*", type=Objective, default=[Objective.EDP])
    options = parser.parse_args()
    files = [zigzag_inputs() / "hardware" / f"{name}.yaml" for name in options.zigzag]
    accelerators = [load_hardware(arch) for arch in (*options.arch, *files)]
    agrees = random_mappings(options.seed, options.cases) if options.cases else True
    if options.networks:
        agrees &= real_layers(options.networks, accelerators, options.objectives)
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
