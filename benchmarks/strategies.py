"""The five strategies side by side, and what uneven mappings save over even ones."""

import argparse
import time
import warnings

from peers import zigzag_inputs
from validation import markdown

from tilewright.cost import evaluate
from tilewright.formats.hardware import load_hardware
from tilewright.formats.workloads import load_network
from tilewright.hardware import Hardware, Unroll
from tilewright.mapping import Constraints
from tilewright.search import Objective, Request, classic, exact, map_network, prepare
from tilewright.workload import Layer
from tilewright.workload.builders import Window, convolution, matrix_product

STRATEGIES = {**classic.CLASSIC, "exact": exact}


def layers() -> list[Layer]:
    """Small enough for the exhaustive search to end, then one of real size."""
    return [
        matrix_product("product 24 × 56 × 48", rows=24, columns=56, depth=48),
        convolution("1-D convolution, K 28, C 24, 12 wide", [Window.sliding(14, 3)], filters=28, channels=24),
        convolution("3 × 3 convolution, K 28, C 4, 7 × 7", [Window.sliding(9, 3)] * 2, filters=28, channels=4),
        convolution("AlexNet CONV5", [Window.sliding(15, 3)] * 2, filters=256, channels=192),
    ]


def with_best_unrolling(layer: Layer, hardware: Hardware, even: bool) -> Request:
    """As in the paper, the strategies search the temporal mappings of one unrolling: here the best for EDP."""
    spatial = exact(Request(layer, hardware), 60).mapping.spatial
    pinned = tuple((axis, tuple(Unroll(*loop, exact=True) for loop in loops)) for axis, loops in spatial.items())
    return Request(layer, hardware, Objective.ENERGY, Constraints(pinned), even)


def strategy_rows(request: Request, seconds: float) -> list[tuple[object, ...]]:
    runs = {}
    for name, strategy in STRATEGIES.items():
        start = time.perf_counter()
        found = strategy(request, seconds)
        elapsed = time.perf_counter() - start
        runs[name] = found, elapsed, evaluate(request.layer, request.hardware, found.mapping).energy_pj
    exhaustive, slowest, _ = runs["exhaustive"]
    return [
        (
            request.layer.name,
            "even" if request.even else "uneven",
            name + " (stopped)" * (elapsed >= seconds * classic.strategies.OWN_SHARE),
            f"{found.priced:,}" + " cuts" * (name == "exact"),
            f"{elapsed:.3f}",
            f"{'' if exhaustive.gap == 0 else 'over '}{slowest / elapsed:,.1f}",
            f"{energy / 1e6:.4g}",
            f"{energy / runs['exact'][2] - 1:.2%}",
        )
        for name, (found, elapsed, energy) in runs.items()
    ]


def uneven_row(name: str, hardware: Hardware, seconds: float) -> tuple[object, ...]:
    network = load_network(name)
    even, uneven = (
        map_network(network, hardware, objective=Objective.ENERGY, even=flag, time_limit=seconds)
        for flag in (True, False)
    )
    most = max(
        1 - free.cost.energy_pj / tied.cost.energy_pj for tied, free in zip(even.layers, uneven.layers, strict=True)
    )
    gap = max(layer.gap or 0 for layer in (*even.layers, *uneven.layers))
    energies = (f"{plan.energy_pj / 1e9:.3f}" for plan in (even, uneven))
    return hardware.name, name, *energies, f"{1 - uneven.energy_pj / even.energy_pj:.1%}", f"{most:.1%}", f"{gap:.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", default="eyeriss")
    parser.add_argument("--networks", nargs="*", default=["alexnet", "resnet18", "mobilenetv2"])
    parser.add_argument("--zigzag", nargs="*", default=["eyeriss_like"], help="more accelerators for the networks")
    parser.add_argument("--time-limit", type=float, default=3, help="seconds for a strategy on a layer")
    parser.add_argument("--network-time-limit", type=float, default=30, help="seconds for a network")
    options = parser.parse_args()
    hardware, seconds = load_hardware(options.arch), options.time_limit
    warnings.simplefilter("ignore", classic.LongSearchWarning)
    prepare()
    classic.prepare()
    requests = [with_best_unrolling(layer, hardware, even) for layer in layers() for even in (False, True)]
    header = ("Layer", "Cuts", "Strategy", "Priced", "Seconds", "Speed-up", "Energy, µJ", "Loss")
    print(markdown(header, (row for request in requests for row in strategy_rows(request, seconds))), end="\n\n")
    chips = [hardware, *(load_hardware(zigzag_inputs() / "hardware" / f"{name}.yaml") for name in options.zigzag)]
    header = ("Accelerator", "Network", "Even, mJ", "Uneven, mJ", "Saved", "Most on one layer", "Largest proven gap")
    rows = (uneven_row(name, chip, options.network_time_limit) for chip in chips for name in options.networks)
    print(markdown(header, rows))


if __name__ == "__main__":
    main()
