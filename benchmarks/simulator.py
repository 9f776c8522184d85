"""The cycles that `map` gives beside those that `simulate` takes for the same plan, on both TPUs.

    python benchmarks/simulator.py           # the built-in networks, and attention
    python benchmarks/simulator.py products  # random matrix products

Every figure is in the chip's time, and so the same on any computer.
"""

import sys
from collections.abc import Iterator, Sequence

import numpy as np
from tpu_paper import PRODUCT, print_table

from tilewright import simulate
from tilewright.formats.builtin.sketch import Sketch
from tilewright.formats.builtin.transformers import LLAMA_8B
from tilewright.formats.networks import NETWORKS
from tilewright.workload import Network
from tilewright.workload.attention import Band

TPUS = ("tpu-v1", "tpu-v2")


def attention(tokens: int, heads: int, width: int, band: Band | None = None) -> Network:
    net = Sketch()
    parts = [net.heads(net.input(name, (1, tokens, heads * width)), heads) for name in "qkv"]
    return net.network("attention", net.inputs, [net.attend("attention", *parts, band)])


def networks() -> Iterator[Sequence[str]]:
    workloads = {name: name for name in NETWORKS if not name.startswith("llama")}
    for phase in ("prefill", "decode"):
        workloads[f"llama-8b-{phase}, one block"] = LLAMA_8B | {"num_hidden_layers": 1, "phase": phase}
    workloads["Attention, 12 heads of 4,096 tokens"] = attention(4096, 12, 64)
    workloads["Causal attention, 8 heads of 2,048"] = attention(2048, 8, 128, Band(0))
    for name, workload in workloads.items():
        results = [simulate(workload, arch) for arch in TPUS]
        assert all(x.accesses() == x.plan.accesses() for x in results), name
        yield name, *(f"{x.cycles:,} ({x.plan.cycles / x.cycles - 1:+.1%})" for x in results)


def products(count: int = 40) -> Iterator[Sequence[str]]:
    """Of up to 4096 in each size, from the host to the host."""
    random = np.random.default_rng(0)
    sizes = [(2 ** random.uniform((0, 8, 8), 12)).astype(int).tolist() for _ in range(count)]
    for arch in TPUS:
        results = (simulate(PRODUCT, arch, size=dict(zip("mck", size, strict=True))) for size in sizes)
        errors = [x.plan.cycles / x.cycles - 1 for x in results]
        yield arch, f"{sum(abs(x) <= 0.05 for x in errors)} of {count}", f"{min(errors):+.1%} to {max(errors):+.1%}"


if __name__ == "__main__":
    if sys.argv[1:] == ["products"]:
        print_table(("Random products", "Within 5%", "Range"), products())
    else:
        print_table(("Simulated cycles (`map` beside them)", *TPUS), networks())
