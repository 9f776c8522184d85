"""How far the mapper's answer is from mappings that its proof does not cover.

    python benchmarks/space.py [CASES]

Seeded layers of awkward sizes are mapped, and then given the optimal mappings of slightly larger layers, and the
optimum with each left-out corner of the space opened. Each figure is the most by which one of those wins.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from random import Random
from unittest import mock

from tilewright.cost import evaluate
from tilewright.errors import UserError
from tilewright.formats.hardware import load_hardware
from tilewright.hardware import COUNTINGS
from tilewright.mapping import Loop, Mapping
from tilewright.search import Objective, Request, exact, space
from tilewright.search.core import problem
from tilewright.workload import Layer, parse_einsum

CHIPS = "eyeriss", "tpu-v2", "gpu", "cpu", "tpu-v1"
SECONDS = 60


def layer_of(sizes: dict[str, int]) -> Layer:
    equation = "O[k,p,q] += I[c,p+r,q+s] * W[k,c,r,s]" if "p" in sizes else "O[m,k] += I[m,c] * W[c,k]"
    return parse_einsum(equation, sizes)


def awkward_sizes(rng: Random, convolution: bool) -> dict[str, int]:
    if not convolution:
        return {loop: rng.randint(30, 1500) for loop in "mkc"}
    side, kernel = rng.randint(9, 40), rng.choice([1, 3, 5, 7])
    return {"k": rng.randint(8, 150), "c": rng.randint(3, 150), "p": side, "q": side, "r": kernel, "s": kernel}


def borrowed(request: Request, sizes: dict[str, int]) -> Iterator[Mapping]:
    for unit in (4, 6, 10):
        larger = {loop: size if loop in "rs" else -(-size // unit) * unit for loop, size in sizes.items()}
        mapping, own = exact(replace(request, layer=layer_of(larger)), SECONDS).mapping, request.layer.sizes
        spatial = {axis: tuple(Loop(x, min(n, own[x])) for x, n in loops) for axis, loops in mapping.spatial.items()}
        yield replace(mapping, spatial=spatial)


def without(rule: str, request: Request) -> Mapping:
    def freedoms(*arguments):
        return {name: loop._replace(**{rule: False}) for name, loop in space.freedoms(*arguments).items()}

    with mock.patch.object(problem, "freedoms", freedoms):
        return exact(request, SECONDS).mapping


def value(request: Request, mapping: Mapping) -> float:
    try:
        cost = evaluate(request.layer, request.hardware, mapping)
    except UserError:
        return float("inf")
    return request.rank(cost.energy_pj, cost.cycles)[0]


def main() -> None:
    wins = defaultdict(list)
    for seed in range(int(sys.argv[1]) if sys.argv[1:] else 40):
        rng = Random(seed)
        sizes, hardware = awkward_sizes(rng, seed % 2 == 1), load_hardware(CHIPS[seed % len(CHIPS)])
        request = Request(layer_of(sizes), hardware, rng.choice([Objective.EDP, Objective.EDP, *Objective]))
        best = value(request, exact(request, SECONDS).mapping)
        wins["A larger layer's mapping"].append(best / min(value(request, x) for x in borrowed(request, sizes)))
        if sizes.get("r", 1) > 3:
            wins["A kernel loop with an idle unit"].append(best / value(request, without("gapless", request)))
        if hardware.name == "eyeriss":
            counted = replace(request, hardware=replace(hardware, counting=COUNTINGS["zigzag"]))
            ours, opened = exact(counted, SECONDS).mapping, without("spreads_evenly", counted)
            wins["ZigZag's counting: idle units on two axes"].append(value(counted, ours) / value(counted, opened))
    print("| Rival | Layers | Its greatest win |\n|---|---|---|")
    for name, own in wins.items():
        print(f"| {name} | {sum(map(bool, own))} | {max(0, max(own) - 1):.1%} |")


if __name__ == "__main__":
    main()
