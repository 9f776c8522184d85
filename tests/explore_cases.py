"""Small spaces and networks, whose every design can be mapped."""

from itertools import pairwise
from random import Random

import tilewright
from tilewright.formats.workload_file import read_workload
from tilewright.workload import Network, parse_einsum

CONVOLUTION = "O[k,x] += W[k,c,r] * I[c,x+r-1]"
SIZES = {"k": 12, "c": 4, "x": 10, "r": 3}
PRODUCT = "O[m,k] += I[m,c] * W[c,k]"


def small_network() -> Network:
    convolution = parse_einsum(CONVOLUTION, SIZES, "conv")
    product = parse_einsum(PRODUCT, {"m": 10, "k": 15, "c": 21}, "product")
    again = parse_einsum(CONVOLUTION, SIZES, "again")
    return Network("small", (convolution, product, again))


def chain(widths=(2, 12, 2), length=48, taps=3, pooled=False, residual=False, order=1) -> Network:
    """Convolutions in a row, with a wide tensor between them. With an order of -1, activations travel as weights."""
    layers = [
        {
            "einsum": f"T{n + 1}[k,x] += " + " * ".join([f"T{n}[c,x+r-{taps // 2}]", f"W{n}[k,c,r]"][::order]),
            "loops": {"k": k, "c": c, "x": length, "r": taps},
        }
        for n, (c, k) in enumerate(pairwise(widths))
    ]
    last, loops = f"T{len(layers)}", {"k": widths[-1], "x": length}
    if residual:
        layers.append({"einsum": f"S[k,x] = {last}[k,x] + T0[k,x]", "loops": loops})
    if pooled:
        layers.append(
            {"einsum": f"P[k,x] max= {'S' if residual else last}[k,2*x+r]", "loops": loops | {"x": length // 2, "r": 2}}
        )
    return read_workload({"layers": layers}, "the chain", "chain", {})


def random_chain(rng: Random) -> Network:
    ends = rng.randint(1, 3)
    widths = (ends, *rng.choices([3, 4, 8], k=rng.choice([1, 1, 2])), ends)
    return chain(
        widths,
        rng.choice([4, 12, 32]),
        rng.choice([1, 3]),
        rng.random() < 0.5,
        rng.random() < 0.3,
        rng.choice([1, 1, -1]),
    )


def mapped(network, hardware, objective="edp"):
    result = tilewright.map(network, hardware, objective=objective, threads=1)
    return result.energy_pj, result.cycles


def undominated(points):
    return sorted({a for a in points if not any(b != a and all(map(float.__le__, map(float, b), a)) for b in points)})


def small_space(**changes: object) -> dict[str, object]:
    return {
        "name": "small",
        "node": "45 nm",
        "schedule": "layerwise",
        "arrays": ["2x2", "4x3"],
        "unrollings": [["filters", "reduction"]],
        "pool": {"in_pe": {"size": "4 B", "width": "16 bit"}, "outside_pe": {"size": "256 B", "width": "32 bit"}},
        "dram": {"width": "32 bit", "energy": "256 pJ"},
        "rules": {"levels_outside_pe": [1, 1]},
    } | changes


def random_space(rng: Random, parts: int = 2) -> dict[str, object]:
    """Any rules, and costs that follow no law."""

    def memory(sizes: list[int], widths: list[int], pj: float) -> dict[str, str]:
        size = rng.choice(sizes)
        return {
            "size": f"{size} bit",
            "width": f"{min(size, rng.choice(widths))} bit",
            "read_energy": f"{pj * rng.uniform(0.2, 2):.3f} pJ",
            "write_energy": f"{pj * rng.uniform(0.2, 2):.3f} pJ",
            "area": f"{size * rng.uniform(0.5, 2):.0f} um2",
        }

    def axis() -> object:
        loops = ["filters", "reduction", "positions", "groups", "K <= 2", "C", "OX", "FX", "OY", "FY"]
        return "free" if rng.random() < 0.2 else rng.sample(loops, rng.randint(1, 2))

    return small_space(
        arrays=[[rng.randint(1, 4), rng.randint(2, 4)] for _ in range(2)],
        unrollings=[[axis(), axis()]],
        bits=rng.choice([8, {"W": 4, "I": 8, "O": 8, "partial": 24}]),
        pool={
            "in_pe": [memory([8, 16, 32, 64, 96, 256], [8, 16, 32], 0.3) for _ in range(parts)],
            "outside_pe": [memory([128, 256, 512, 2048], [8, 32, 128], 3) for _ in range(parts)],
        },
        dram={"width": "32 bit", "energy": "50 pJ", "bandwidth": f"{rng.choice([8, 32, 128])} bit/cycle"},
        rules={
            "levels_in_pe": rng.choice([0, 1, 1, 2]),
            "levels_outside_pe": rng.choice([1, 2, [1, 1]]),
            "size_ratio": rng.choice([1, 1, 2]),
            "banks": rng.choice([1, 1, 2]),
        },
    )
