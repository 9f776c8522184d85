"""Every built-in network on every built-in accelerator: the whole command's time, its memory and its proven gap.

python benchmarks/networks.py [ACCELERATOR...]
"""

import json
import sys

from measure import TILEWRIGHT, run

from tilewright.formats.networks import NETWORKS
from tilewright.formats.presets import presets

MAX_SECONDS, MAX_MEGABYTES, MAX_GAP = 10, 500, 0.01


def measure(network: str, accelerator: str) -> tuple[float, float, float]:
    done = run(TILEWRIGHT, "map", network, "--arch", accelerator, "--json")
    return done.seconds, done.peak_mb, max(layer["gap"] for layer in json.loads(done.output)["layers"])


def main() -> None:
    accelerators = sys.argv[1:] or list(presets("accelerators"))
    measure("alexnet", accelerators[0])  # the first run compiles the search
    print("| Network | Accelerator | Time | Memory | Largest gap | Within targets |\n|---|---|---|---|---|---|")
    missed = False
    for accelerator in accelerators:
        for network in NETWORKS:
            seconds, megabytes, gap = measure(network, accelerator)
            within = seconds < MAX_SECONDS and megabytes < MAX_MEGABYTES and gap <= MAX_GAP
            missed |= not within
            figures = f"{seconds:.1f} s | {megabytes:.0f} MB | {gap:.2%} | {'yes' if within else 'no'}"
            print(f"| {network} | {accelerator} | {figures} |", flush=True)
    sys.exit(missed)


if __name__ == "__main__":
    main()
