"""AccelForge, the other mapper that proves optimality, and Tilewright on the same hierarchy.

    python benchmarks/versus_accelforge.py [--patience SECONDS] [CASE...]

AccelForge needs python3.12 and Graphviz on the PATH. A run that outlasts the patience counts as taking that long.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from measure import run
from peers import python_of

import tilewright

PRODUCT = "O[m,k] += I[m,c] * W[c,k]"
CONVOLUTION = "O[k,p,q] += I[c,p+r,q+s] * W[k,c,r,s]"
CASES = {
    "product-energy": (PRODUCT, {"m": 512, "c": 768, "k": 3072}, "energy"),
    "product-edp": (PRODUCT, {"m": 512, "c": 768, "k": 3072}, "edp"),
    "alexnet-conv2": (CONVOLUTION, {"k": 256, "c": 48, "p": 27, "q": 27, "r": 5, "s": 5}, "energy"),
    "resnet-conv": (CONVOLUTION, {"k": 64, "c": 64, "p": 56, "q": 56, "r": 3, "s": 3}, "energy"),
}

# Name, 16-bit words, operands, pJ a word, words a cycle. The first two are outside the 14 × 12 array.
MEMORIES = [
    ("dram", None, "WIO", 200, 4),
    ("buffer", 55296, "WIO", 6, 16),
    ("input_spad", 12, "I", 1, 4),
    ("weight_spad", 224, "W", 1, 4),
    ("psum_spad", 24, "O", 1, 4),
]

ACCELFORGE = """
import multiprocessing, os, signal, sys, time
import accelforge
spec = accelforge.Spec.from_yaml(sys.argv[1])
metrics = accelforge.Metrics
spec.mapper.metrics = metrics.ENERGY if sys.argv[2] == "energy" else metrics.ENERGY | metrics.LATENCY
def give_up(*_):
    print("\\n", sys.argv[3], "nan", flush=True)
    for worker in multiprocessing.active_children():
        os.kill(worker.pid, signal.SIGKILL)
    os._exit(0)
signal.signal(signal.SIGALRM, give_up)
signal.alarm(int(sys.argv[3]))
start = time.perf_counter()
found = spec.map_workload_to_arch(print_progress=False)
seconds = time.perf_counter() - start
energy = found.data["Total<SEP>energy"]
figure = energy if sys.argv[2] == "energy" else energy * found.data["Total<SEP>latency"]
print("\\n", seconds, energy.iloc[figure.argmin()])
"""


def our_hardware() -> dict:
    memories = [
        {
            "name": name,
            "size": f"{2 * words} B" if words else "unlimited",
            "operands": list(operands),
            "serves": "all" if len(operands) > 1 else [],
            "width": "16 bit",
            "energy": f"{pj} pJ",
            "ports": [{"name": "port", "carries": ["read", "write"], "bandwidth": f"{16 * rate} bit/cycle"}],
        }
        for name, words, operands, pj, rate in reversed(MEMORIES)
    ]
    return {
        "format": 1,
        "name": "eyeriss-like",
        "bits": {"W": 16, "I": 16, "O": 16, "partial": 16},
        "counting": "timeloop",
        "mac": {"energy": "1 pJ"},
        "array": [{"name": "X", "size": 14}, {"name": "Y", "size": 12}],
        "memories": memories,
    }


def their_spec(einsum: str, sizes: dict[str, int]) -> str:
    nodes = []
    for name, words, operands, pj, rate in MEMORIES:
        actions = [
            {"name": action, "energy": pj, "throughput": rate, "bits_per_action": 16} for action in ("read", "write")
        ]
        fields = {"name": name, "size": 16 * words if words else "inf", "area": 0, "leak_power": 0, "actions": actions}
        nodes.append("!Memory " + json.dumps(fields | {"tensors": {"keep": " | ".join(operands)}}))
    array = {"name": "array", "spatial": [{"name": "X", "fanout": 14}, {"name": "Y", "fanout": 12}]}
    nodes.insert(2, "!Container " + json.dumps(array))
    compute = [{"name": "compute", "energy": 1, "throughput": 1}]
    nodes.append("!Compute " + json.dumps({"name": "mac", "area": 0, "leak_power": 0, "actions": compute}))
    projections = {
        PRODUCT: {"I": ["m", "c"], "W": ["c", "k"], "O": ["m", "k"]},
        CONVOLUTION: {"I": {"C": "c", "H": "p+r", "V": "q+s"}, "W": ["k", "c", "r", "s"], "O": ["k", "p", "q"]},
    }[einsum]
    accesses = [{"name": name, "projection": ranks, "output": name == "O"} for name, ranks in projections.items()]
    workload = {
        "iteration_space_shape": {loop: f"0 <= {loop} < {size}" for loop, size in sizes.items()},
        "bits_per_value": {"All": 16},
        "einsums": [{"name": "layer", "tensor_accesses": accesses}],
    }
    return "arch:\n  nodes:\n" + "".join(f"  - {node}\n" for node in nodes) + f"workload: {json.dumps(workload)}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--patience", type=int, default=120)
    options = parser.parse_args()
    print("| Layer | AccelForge | Our search | Ratio | Its energy, pJ | Ours, pJ | Our gap |\n" + "|---" * 7 + "|")
    for case in options.cases:
        einsum, sizes, objective = CASES[case]
        with tempfile.TemporaryDirectory() as scratch:
            spec, hardware = Path(scratch, "spec.yaml"), Path(scratch, "hardware.yaml")
            spec.write_text(their_spec(einsum, sizes))
            hardware.write_text(json.dumps(our_hardware()))
            theirs = run(
                python_of("accelforge").absolute(),
                "-c",
                ACCELFORGE,
                spec,
                objective,
                options.patience,
                cwd=Path(scratch),
            )
            results = [tilewright.map(einsum, hardware, size=sizes, objective=objective) for _ in range(5)]
        seconds, energy_pj = map(float, theirs.output.split()[-2:])
        ours = statistics.median(result.search_seconds for result in results)
        over, energy = ("over ", "none") if seconds == options.patience else ("", f"{energy_pj:.4g}")
        print(
            f"| {case} | {over}{seconds:.1f} s | {ours * 1000:.1f} ms | {over}{seconds / ours:,.0f}× "
            f"| {energy} | {results[0].energy_pj:.4g} | {results[0].layers[0].gap:.1%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
