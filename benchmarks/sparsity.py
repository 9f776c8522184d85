"""Sparse searches beside dense ones, and their cycles beside the executor's: `python benchmarks/sparsity.py`."""

import statistics
import time

import tilewright
from tilewright.formats.hardware import hardware_to_dict, load_hardware

LEADERS = {"W": "I", "I": "W", "O": ["W", "I"]}
TURNS = 3
CONVOLUTION = "O[k,y,x] += W[k,c,r,s] * I[c,y+r,x+s]"
SHAPES = ["k=32,c=32,y=14,x=14,r=3,s=3", "k=64,c=128,y=7,x=7,r=1,s=1", "k=16,c=8,y=28,x=28,r=5,s=5"]


def skipping(**mac: object) -> dict[str, object]:
    """Eyeriss with bitmasks in every memory and units that skip, so that everything sparse is in play at once."""
    content = hardware_to_dict(load_hardware("eyeriss"))
    for memory in content["memories"]:
        memory.pop("gates", None)
        memory["formats"] = dict.fromkeys(memory["operands"], "bitmask")
        memory["skips"] = {operand: LEADERS[operand] for operand in memory["operands"]}
    return content | {"name": "skipping", "mac": {"energy": "1 pJ", "skips": ["W", "I"], **mac}}


def timed(network: str, arch: object, sparsity: str | None) -> tuple[float, float]:
    start = time.process_time()
    result = tilewright.map(network, arch, sparsity=sparsity, threads=1)
    return time.process_time() - start, result.gap


def speed() -> None:
    print("| Network | Accelerator | Densities | Dense | Sparse | Ratio | Gaps |\n" + "|---" * 7 + "|")
    for network, arch, sparsity in (
        ("resnet18", "eyeriss", "I=0.4"),
        ("resnet18", skipping(), "W=0.3,I=0.5"),
        ("mobilenetv2", skipping(), "W=0.6,I=0.6"),
        ("resnet18", skipping(compacts=32), "W=2:4,I=0.2"),
    ):
        runs = [[timed(network, arch, x) for x in (None, sparsity)] for _ in range(TURNS)]
        (dense, gap), (sparse, own_gap) = map(min, zip(*runs, strict=True))
        name = arch if isinstance(arch, str) else arch["name"]
        cells = network, name, sparsity, f"{dense:.2f} s", f"{sparse:.2f} s", f"{sparse / dense:.2f}"
        print(f"| {' | '.join(cells)} | {gap:.1%}, {own_gap:.1%} |", flush=True)


def cycles() -> None:
    errors = []
    for size in SHAPES:
        for sparsity in ("W=0.3", "I=0.5", "W=0.3,I=0.5", "W=2:4"):
            result = tilewright.map(CONVOLUTION, skipping(), size=size, sparsity=sparsity)
            (check,) = tilewright.evaluate(CONVOLUTION, skipping(), result, execute=True).checks
            errors.append(check.cycle_error)
            print(f"{size} {sparsity}: cycles {check.cycle_error:+.1%}", *check.differences, sep="; ", flush=True)
    print(f"Median error {statistics.median(map(abs, errors)):.1%}, from {min(errors):+.1%} to {max(errors):+.1%}")


if __name__ == "__main__":
    tilewright.map(CONVOLUTION, "eyeriss", size=SHAPES[0])
    speed()
    cycles()
