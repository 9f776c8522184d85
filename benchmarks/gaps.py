"""The hardware on which a proof is hardest: each network's gap, layer by layer and within the default budget.

python benchmarks/gaps.py [WORD...]
"""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from commands import six_levels

from tilewright.formats.hardware import load_hardware
from tilewright.formats.workloads import load_network
from tilewright.hardware import Hardware
from tilewright.search import map_network, prepare


def free_array(name: str) -> Hardware:
    hardware = load_hardware(name)
    return replace(hardware, axes=tuple(axis._replace(size=256, dataflow=None) for axis in hardware.axes))


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch, "six.yaml")).write_text(six_levels())
        chips = {"six shared levels": load_hardware(str(path))}
    chips |= {f"`{name}`, 256 × 256 and free": free_array(name) for name in ("tpu-v1", "eyeriss")}
    prepare()
    print("| Case | CPU time | Widest gap of a layer |\n|---|---|---|")
    for chip, hardware in chips.items():
        for network in ("resnet18", "resnet50"):
            if all(word in f"{network} {chip}" for word in sys.argv[1:]):
                start = time.process_time()
                gap = max(leaf.gap for leaf in map_network(load_network(network), hardware).layers)
                print(f"| {network} on {chip} | {time.process_time() - start:.1f} s | {gap:.1%} |", flush=True)


if __name__ == "__main__":
    main()
