"""Every sparse reference output of Sparseloop, read from its own files: `python benchmarks/sparseloop.py CHECKOUT`.

CHECKOUT is one of Accelergy-Project/timeloop-accelergy-exercises. Prints the counts that differ by more than one in an
instance, and exits 1 if any does.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from peer_files import read_stats

import tilewright


def compared(stats: Path) -> Iterator[tuple[str, int, int, int]]:
    """Each figure's name, Sparseloop's, ours, and the instances that it covers."""
    result, text = tilewright.evaluate(stats.parent, stats.parent, stats.parent), stats.read_text()
    ((layer, _, cost, *_),), theirs = result.layers, read_stats(stats).counts
    yield (
        "MACs done",
        int(re.search(r"Computes \(total\) *: (\d+)(?!.*Actual Computes \()", text, re.DOTALL)[1]),
        cost.macs - cost.spared_macs,
        1,
    )
    for level in cost.levels:
        space = layer.operands[level.operand].tensor.rpartition("/")[2]
        reads, updates, _, fills = level.accesses
        instances = result.hardware.instances(result.hardware.memory(level.memory))
        for way, own, other in zip(
            ("reads", "fills", "updates"), (reads, fills, updates), theirs[level.memory, space], strict=True
        ):
            yield f"{space} {way} in {level.memory}", other, own, instances


def main(checkout: Path) -> bool:
    total = missed = 0
    for stats in sorted(checkout.rglob("ref_outputs/*/*.stats.txt")):
        if any("density:" in path.read_text() for path in stats.parent.glob("parsed-*.yaml")):
            figures = list(compared(stats))
            misses = [f"{name} {ours:,} for {theirs:,}" for name, theirs, ours, n in figures if abs(ours - theirs) > n]
            print(f"{stats.parents[2].name}: {len(figures) - len(misses)} of {len(figures)}", *misses, sep="; ")
            total, missed = total + len(figures), missed + len(misses)
    print(f"{total - missed} of {total} counts are within one")
    return total > 0 == missed


if __name__ == "__main__":
    sys.exit(0 if main(Path(sys.argv[1])) else 1)
