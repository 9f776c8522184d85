"""Fusion for energy: off-chip traffic against the least possible, and beside AccelForge on two of its own examples.

    python benchmarks/fusion.py [--without-search] [ours|chain|gpt3 ...]

AccelForge needs python3.12 and Graphviz on the PATH. Its model prices both its plan and ours. Its two searches take
over five minutes; --without-search leaves them out. Times are CPU seconds of the search alone, on one thread.
"""

import argparse
import json
import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from looptree import Copy, Names, branches, mapping_file
from measure import run
from peers import accelforge_examples, python_of

import tilewright
from tilewright.plan.result import Result
from tilewright.plan.traffic import least_offchip_bits
from tilewright.units import format_energy, format_size

HERE = Path(__file__).parent
CASES = HERE.parent / "tests" / "plan" / "cases"
OURS = [
    (CASES / "two-convolutions.yaml", CASES / "500-bytes.yaml"),
    (CASES / "upscaler.onnx", CASES / "npu.yaml"),
    (CASES / "attention.onnx", CASES / "npu.yaml"),
    ("mobilenetv2", CASES / "npu.yaml"),
]

ACCELFORGE = """
import json, sys, time
import accelforge
from accelforge.util.parallel import set_n_parallel_jobs
set_n_parallel_jobs(1)
spec = accelforge.Spec.from_yaml(*sys.argv[2:], jinja_parse_data=json.loads(sys.argv[1]))
spec.mapper.metrics = accelforge.Metrics.ENERGY
start = time.process_time()
if len(sys.argv) == 4:
    found = spec.map_workload_to_arch(print_progress=False)
    found = found[int(found.data["Total<SEP>energy"].argmin())]
else:
    found = spec.evaluate_mapping()
seconds = time.process_time() - start
bits = sum(count for (memory, _), count in found.actions().items() if memory == "MainMemory")
fullest = max(found.resource_usage().values(), default=0)
print("\\n" + json.dumps([float(x) for x in (seconds, 1e12 * found.energy(), bits, fullest)]))
"""


class Priced(NamedTuple):
    """By AccelForge. `fullest` is the greatest share of a memory in use."""

    seconds: float
    energy_pj: float
    offchip_bits: float
    fullest: float


class Example(NamedTuple):
    """One of its workloads, and ours for it."""

    file: str
    variables: dict[str, int]
    workload: Path
    names: Names


def chain(scratch: Path, products: int = 8, rows: int = 8192, width: int = 4096) -> Example:
    sizes, numbers = {"m": rows, "c": width, "k": width}, range(products)
    layers = [
        {"name": f"Matmul{x}", "einsum": f"T{x + 1}[m,k] += T{x}[m,c] * W{x}[c,k]", "loops": sizes} for x in numbers
    ]
    (workload := scratch / "chain.yaml").write_text(json.dumps({"format": 1, "layers": layers}))
    loops = {f"Matmul{x}": {"c": f"n{x}", "k": f"n{x + 1}"} for x in numbers}
    names = Names({}, loops, {name: name for name in loops})
    return Example("matmuls.yaml", {"N_EINSUMS": products, "M": rows, "KN": width}, workload, names)


def gpt3(scratch: Path) -> Example:
    einsums = {"v": "V", "k": "K", "q": "Q", "scores": "QK", "softmax": "QK_softmax", "context": "AV"}
    einsums |= {"output": "Z", "up": "FFA", "down": "FFB"}
    tensors = {"X": "I", "S": "QK", "A": "QK_softmax", "C": "AV", "U": "FFA", "Y": "FFB", "WU": "WFFA", "WD": "WFFB"}
    loops = {"v": {"p": "m"}, "k": {"p": "m"}, "context": {"e": "f"}, "output": {"e": "f"}}
    names = Names(tensors, loops, einsums, Copy("I", "I_in", "X", "md"))
    return Example("gpt3_6.7B.yaml", {}, HERE / "gpt3-layer.yaml", names)


def accelforge(example: Example, scratch: Path, *mapping: Path) -> Priced:
    """With a mapping it prices that one, and without it searches."""
    examples = accelforge_examples().absolute()
    files = (examples / "arches" / "tpu_v4i.yaml", examples / "workloads" / example.file, *mapping)
    done = run(python_of("accelforge").absolute(), "-c", ACCELFORGE, json.dumps(example.variables), *files, cwd=scratch)
    return Priced(*json.loads(done.output.splitlines()[-1]))


def searched(workload: object, arch: object, **options: object) -> tuple[Result, float]:
    start = time.process_time()
    return tilewright.map(workload, arch, objective="energy", threads=1, **options), time.process_time() - start


def ours() -> None:
    print("| Network | Chip | Off chip | Over the least possible | Search | Gap |\n" + "|---" * 6 + "|")
    for workload, arch in OURS:
        result, seconds = searched(workload, arch)
        print(
            f"| {result.network.name} | {result.hardware.name} | {result.offchip_bits / 8:,.0f} B "
            f"| {result.offchip_bits / least_offchip_bits(result):.3f} | {seconds:.2f} s | {result.gap:.2%} |",
            flush=True,
        )
    (fused, seconds), (apart, _) = (searched("mobilenetv2", "eyeriss", **{x: True}) for x in ("fuse", "layerwise"))
    print(
        f"\nMobileNetV2 on eyeriss takes {format_energy(fused.energy_pj)} fused, "
        f"{fused.energy_pj / apart.energy_pj:.3f} of its energy layer by layer "
        f"({seconds:.1f} s, gap {fused.gap:.2%}).\n",
        flush=True,
    )


def beside(name: str, example: Example, scratch: Path, with_search: bool) -> None:
    result, seconds = searched(example.workload, HERE / "v4i.yaml")
    (mapping := scratch / "mapping.yaml").write_text(mapping_file(branches(result, example.names)))
    priced = accelforge(example, scratch, mapping)
    assert priced.fullest <= 1, f"By AccelForge's count, our plan takes {priced.fullest:.1%} of a memory."

    def row(plan: str, model: str, energy_pj: float, bits: float, search: str) -> None:
        print(
            f"| {name} | {plan} | {model} | {energy_pj / 1e9:.1f} mJ | {format_size(round(bits))} | {search} |",
            flush=True,
        )

    row("ours", "ours", result.energy_pj, result.offchip_bits, f"{seconds:.2f} s, gap {result.gap:.2%}")
    row("ours", "its", priced.energy_pj, priced.offchip_bits, "")
    if with_search:
        best = accelforge(example, scratch)
        row(
            "its",
            "its",
            best.energy_pj,
            best.offchip_bits,
            f"{best.seconds:.0f} s, {best.seconds / seconds:.0f} times ours",
        )


def main() -> None:
    examples = {"chain": chain, "gpt3": gpt3}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["ours", *examples])
    parser.add_argument("--without-search", action="store_true")
    options = parser.parse_args()
    chosen = [name for name in options.cases if name != "ours"]
    if chosen and not options.without_search and not shutil.which("dot"):
        sys.exit("AccelForge draws its plan when its search ends, and fails without Graphviz. Install that.")
    searched(*OURS[0])  # loads the kernels
    if "ours" in options.cases:
        ours()
    if chosen:
        print("| Example | Plan | Model | Energy | Off chip | Search |\n" + "|---" * 6 + "|")
    for name in chosen:
        with tempfile.TemporaryDirectory() as scratch:
            beside(name, examples[name](Path(scratch)), Path(scratch), not options.without_search)


if __name__ == "__main__":
    main()
