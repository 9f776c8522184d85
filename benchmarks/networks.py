"""Every built-in network on every built-in accelerator: the whole command's time, its memory and its proven gap.

python benchmarks/networks.py [--layerwise] [ACCELERATOR | NETWORK]...
"""

import json
import sys

from measure import TILEWRIGHT, run

from tilewright.formats.networks import NETWORKS
from tilewright.formats.presets import presets

MAX_SECONDS, MAX_MEGABYTES = 10, 500
MAX_GAPS = {"layerwise": 0.01, "fused": 0.02}


def main() -> None:
    options = [word for word in sys.argv[1:] if word.startswith("--")]
    networks = [word for word in sys.argv[1:] if word in NETWORKS]
    accelerators = [word for word in sys.argv[1:] if word not in (*options, *networks)] or list(presets("accelerators"))
    run(TILEWRIGHT, "map", "alexnet", "--arch", "tpu-v1")  # the first run compiles the search
    print("| Network | Accelerator | Time | Memory | Gap | Within targets |\n|---|---|---|---|---|---|")
    missed = False
    for accelerator in accelerators:
        for network in networks or NETWORKS:
            try:
                done = run(TILEWRIGHT, "map", network, "--arch", accelerator, "--json", *options)
            except SystemExit as refusal:
                if " holds " not in str(refusal):
                    raise
                print(f"| {network} | {accelerator} | does not fit | | | |", flush=True)
                continue
            result = json.loads(done.output)
            within = done.seconds < MAX_SECONDS and done.peak_mb < MAX_MEGABYTES
            within &= result["gap"] <= MAX_GAPS[result["settings"]["schedule"]]
            missed |= not within
            figures = (
                f"{done.seconds:.1f} s | {done.peak_mb:.0f} MB | {result['gap']:.2%} | {'yes' if within else 'no'}"
            )
            print(f"| {network} | {accelerator} | {figures} |", flush=True)
    sys.exit(missed)


if __name__ == "__main__":
    main()
