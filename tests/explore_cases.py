"""Small spaces and networks, whose every design can be mapped."""

from random import Random

from tilewright.workload import Network, parse_einsum

CONVOLUTION = "O[k,x] += W[k,c,r] * I[c,x+r-1]"
SIZES = {"k": 12, "c": 4, "x": 10, "r": 3}
PRODUCT = "O[m,k] += I[m,c] * W[c,k]"


def small_network() -> Network:
    convolution = parse_einsum(CONVOLUTION, SIZES, "conv")
    product = parse_einsum(PRODUCT, {"m": 10, "k": 15, "c": 21}, "product")
    again = parse_einsum(CONVOLUTION, SIZES, "again")
    return Network("small", (convolution, product, again))


def small_space(**changes: object) -> dict[str, object]:
    return {
        "name": "small",
        "node": "45 nm",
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
