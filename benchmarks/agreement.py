"""The model against the executor: counts on random mappings, and cycles on the optimal mappings of real layers."""

import argparse
import statistics
import sys
import time
from collections import Counter, defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path
from random import Random
from typing import NamedTuple

from peers import zigzag_inputs
from validation import markdown

from tilewright.commands.check import check
from tilewright.errors import UserError
from tilewright.formats.hardware import load_hardware
from tilewright.formats.presets import presets
from tilewright.formats.workloads import load_network
from tilewright.hardware import Hardware
from tilewright.search import Objective, Request, solve_all
from tilewright.workload import Layer, parse_einsum

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from generators import features, random_case

AIM, WORST = 0.05, 0.15
MOST_MACS, MOST_STEPS = 2 * 10**8, 4 * 10**6  # the last with every unit busy
ZIGZAG = "aimc ascend_like dimc edge_tpu_like eyeriss_like gemm_l1 gemm_l1_l3 meta_prototype tesla_npu_like tpu_like"


class Run(NamedTuple):
    hardware: str
    kind: str
    objective: Objective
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


def sample(hardware: Hardware, count: int, seed: int) -> list[tuple[str, Layer]]:
    """Seeded layers of each kind, other ones for each accelerator. None is of those that execute for long."""
    rng = Random(f"{hardware.name} {seed}")

    def product(*sizes: list[int]) -> Layer:
        chosen = dict(zip("mkc", map(rng.choice, sizes), strict=True))
        return replace(parse_einsum("O[m,k] += I[m,c] * W[c,k]", chosen), name=" × ".join(map(str, chosen.values())))

    kinds = {
        "Convolutions": lambda: rng.choice(convolutions()),
        "Small products": lambda: product(*[[16, 24, 32, 48, 64, 100, 128, 256]] * 3),
        "Large products": lambda: product([1, 8, 32, 128, 197, 512], *[[512, 768, 1000, 2048, 3072]] * 2),
    }
    layers = []
    for kind, draw in kinds.items():
        drawn = dict.fromkeys(draw() for _ in range(50 * count))
        layers += [(kind, x) for x in drawn if x.macs <= min(MOST_MACS, MOST_STEPS * hardware.units)][:count]
    return layers


@cache
def convolutions() -> list[Layer]:
    layers = (x for name in ("resnet18", "resnet50", "mobilenetv2") for x in load_network(name).layers)
    return list({x.anonymous(): x for x in layers if x.op == "Conv"}.values())


def optimal_mappings(hardware: Hardware, objective: Objective, count: int, seed: int) -> list[Run]:
    print(f"Mapping and running layers on {hardware.name} for {objective}", file=sys.stderr)
    layers, runs = sample(hardware, count, seed), []
    for (kind, layer), leaf in zip(
        layers, solve_all([Request(x, hardware, objective) for _, x in layers]), strict=True
    ):
        if isinstance(leaf, UserError):
            print(f"  {leaf}", file=sys.stderr)
            continue
        start = time.process_time()
        result = check(layer, hardware, leaf.mapping)
        seconds = time.process_time() - start
        runs.append(Run(hardware.name, kind, objective, leaf.gap == 0, result.agrees, result.cycle_error, seconds))
        if abs(result.cycle_error) > AIM:
            print(f"  {layer.name}: {result.cycle_error:+.1%}, {result.cost.bottleneck}", file=sys.stderr)
    return runs


def spread(label: str, runs: list[Run]) -> tuple[object, ...]:
    errors = sorted(abs(run.error) for run in runs)
    extremes = (pick(runs, key=lambda run: run.error) for pick in (min, max))
    return (
        label,
        f"{sum(error <= AIM for error in errors)} of {len(errors)}",
        f"{statistics.median(errors):.1%}",
        f"{errors[-(-9 * len(errors) // 10) - 1]:.1%}",
        *(f"{run.error:+.1%}" for run in extremes),
        sum(error > WORST for error in errors),
        sum(not run.agrees for run in runs),
        sum(not run.proven for run in runs),
        f"{max(run.seconds for run in runs):.1f} s",
    )


def real_layers(runs: list[Run]) -> bool:
    """A row for each objective, and for the first of them one for each kind of layer and each accelerator."""
    groups: dict[str, list[Run]] = defaultdict(list)
    first = [run for run in runs if run.objective == runs[0].objective]
    for field, chosen in (("objective", runs), ("kind", first), ("hardware", first)):
        for run in chosen:
            groups[getattr(run, field)].append(run)
    header = ("Optimal mappings", f"Cycles within {AIM:.0%}", "Median", "90th percentile", "Lowest", "Highest")
    rows = (spread(*group) for group in groups.items())
    print(markdown((*header, f"Beyond {WORST:.0%}", "Counts differ", "Not proven optimal", "Longest run"), rows))
    return all(run.agrees for run in runs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=3000, help="random mappings")
    parser.add_argument("--layers", type=int, default=6, help="of each kind, for each accelerator")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--arch", nargs="*", default=list(presets("accelerators")))
    parser.add_argument("--zigzag", nargs="*", default=ZIGZAG.split(), help="ZigZag's accelerators")
    parser.add_argument("--objectives", nargs="*", type=Objective, default=list(Objective))
    options = parser.parse_args()
    agrees = random_mappings(options.seed, options.cases) if options.cases else True
    if options.layers:
        files = [zigzag_inputs() / "hardware" / f"{name}.yaml" for name in options.zigzag]
        chips = [*map(load_hardware, options.arch), *(replace(load_hardware(x), name=x.stem) for x in files)]
        runs = (optimal_mappings(x, goal, options.layers, options.seed) for goal in options.objectives for x in chips)
        agrees &= real_layers([run for own in runs for run in own])
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
