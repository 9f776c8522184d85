"""ZigZag and Tilewright on ZigZag's own files, with our mappings priced by ZigZag's model.

    python benchmarks/versus_zigzag.py                            # the four headline cases
    python benchmarks/versus_zigzag.py alexnet:edge_tpu_like:free resnet18:ascend_like:file
    python benchmarks/versus_zigzag.py all

`free` leaves the unrolling open and minimises EDP; `file` takes the accelerator's mapping file and minimises energy.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from measure import TILEWRIGHT, run
from peers import python_of, zigzag_inputs

HEADLINE = [
    "resnet18:tpu_like:file",
    "resnet18:tpu_like:free",
    "resnet18:eyeriss_like:free",
    "mobilenetv2:tpu_like:free",
]
NETWORKS = ["alexnet", "resnet18", "mobilenetv2"]
MAPPING_FILES = {
    "tpu_like": "tpu_like",
    "edge_tpu_like": "edge_tpu_like",
    "ascend_like": "ascend_like",
    "meta_prototype": "meta_prototype_like",
    "tesla_npu_like": "tesla_npu_like",
    "aimc": "default_imc",
    "dimc": "default_imc",
}
ACCELERATORS = [*MAPPING_FILES, "eyeriss_like", "gemm_l1_l3"]
FREE = "- {name: default, memory_operand_links: {O: O, W: I2, I: I1}}"
ZIGZAG = """
import sys, time
from zigzag.api import get_hardware_performance_zigzag as search
start = time.process_time()
energy, cycles, _ = search(*sys.argv[1:4], opt=sys.argv[4], loma_show_progress_bar=False)
print(energy, cycles, time.process_time() - start)
"""


class Case(NamedTuple):
    title: str
    model: Path
    hardware: Path
    mapping: Path | None
    objective: str


class Theirs(NamedTuple):
    energy_pj: float
    cycles: float
    search_seconds: float
    seconds: float


def case_named(name: str) -> Case:
    network, accelerator, unrolling = name.split(":")
    inputs = zigzag_inputs().resolve()
    title = f"{network}, `{accelerator}`, {unrolling}"
    model, hardware = inputs / f"workload/{network}.onnx", inputs / f"hardware/{accelerator}.yaml"
    if unrolling == "free":
        return Case(title, model, hardware, None, "EDP")
    return Case(title, model, hardware, inputs / f"mapping/{MAPPING_FILES[accelerator]}.yaml", "energy")


def run_zigzag(case: Case, scratch: Path) -> Theirs:
    """ZigZag runs on one core and is charged its CPU time only, which other work on the machine changes far less."""
    free = scratch / "free.yaml"
    free.write_text(FREE)
    arguments = (case.model, case.hardware, case.mapping or free, case.objective)
    done = run(python_of("zigzag").absolute(), "-c", ZIGZAG, *arguments, cwd=scratch)
    theirs = Theirs(*map(float, done.output.split()[-3:]), done.cpu_seconds)
    print(case.title, theirs, file=sys.stderr)
    return theirs


def compare(case: Case, theirs: Theirs, scratch: Path) -> str:
    command = [TILEWRIGHT, "map", case.model, "--arch", case.hardware, "--objective", case.objective.lower(), "--json"]
    command += ["--constraints", case.mapping] if case.mapping else []
    runs = [run(*command) for _ in range(5)]
    results = [json.loads(ours.output) for ours in runs]
    whole = statistics.median(ours.seconds for ours in runs)
    search = statistics.median(result["search_seconds"] for result in results)
    (scratch / "ours.json").write_text(runs[0].output)
    referee = Path(__file__).with_name("zigzag_score.py")
    score = json.loads(run(python_of("zigzag"), referee, scratch / "ours.json", case.model, case.hardware).output)
    energy = score["energy_pj"] / theirs.energy_pj
    cells = [
        case.title,
        f"{theirs.seconds:.0f} s",
        f"{whole:.2f} s ({theirs.seconds / whole:,.0f}×)",
        f"{search * 1000:,.0f} ms ({theirs.search_seconds / search:,.0f}×)",
        f"{energy:.3f}",
        f"{energy * score['cycles'] / theirs.cycles:.3f}",
        f"{score['our_energy_pj'] / score['energy_pj'] - 1:+.2%}",
        f"{score['fullest_memory']:.0%}",
        f"{max(layer['gap'] for layer in results[0]['layers']):.1%}",
        f"{max(ours.peak_mb for ours in runs):.0f} MB",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=HEADLINE)
    parser.add_argument("--pause", action="store_true", help="after ZigZag's runs, wait for Enter before timing ours")
    options = parser.parse_args()
    names = options.cases
    if names == ["all"]:
        names = [f"{network}:{name}:free" for network in NETWORKS for name in ACCELERATORS]
        names += [f"{network}:{name}:file" for network in NETWORKS for name in MAPPING_FILES]
    cases = [case_named(name) for name in names]
    with tempfile.TemporaryDirectory() as scratch:  # ZigZag writes its results where it runs
        peer_runs = [run_zigzag(case, Path(scratch)) for case in cases]
        if options.pause:
            input("Press Enter when the machine is idle.\n")
        print(
            "| Case | ZigZag | Our command | Our search | Energy, of ZigZag's | EDP, of ZigZag's "
            "| Our model against its | Fullest memory | Gap | Peak memory |\n" + "|---" * 10 + "|"
        )
        for case, theirs in zip(cases, peer_runs, strict=True):
            print(compare(case, theirs, Path(scratch)), flush=True)


if __name__ == "__main__":
    main()
