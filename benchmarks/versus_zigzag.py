"""ZigZag and Tilewright on ZigZag's own files, with our mappings priced by ZigZag's model.

    python benchmarks/versus_zigzag.py                            # the four headline cases
    python benchmarks/versus_zigzag.py alexnet:edge_tpu_like:free resnet18:ascend_like:file
    python benchmarks/versus_zigzag.py all

`free` leaves the unrolling open and minimises EDP; `file` takes the accelerator's mapping file and minimises energy.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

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
}
ACCELERATORS = [*MAPPING_FILES, "eyeriss_like", "gemm_l1_l3"]
FREE = "- {name: default, memory_operand_links: {O: O, W: I2, I: I1}}"
ZIGZAG = """
import sys, time
from zigzag.api import get_hardware_performance_zigzag as search
start = time.perf_counter()
energy, cycles, _ = search(*sys.argv[1:4], opt=sys.argv[4], loma_show_progress_bar=False)
print(energy, cycles, time.perf_counter() - start)
"""


def compare(case: str, scratch: Path) -> str:
    network, accelerator, unrolling = case.split(":")
    inputs, python = zigzag_inputs().resolve(), python_of("zigzag").absolute()
    model, hardware = inputs / f"workload/{network}.onnx", inputs / f"hardware/{accelerator}.yaml"
    if unrolling == "free":
        mapping, objective, options = scratch / "free.yaml", "EDP", []
        mapping.write_text(FREE)
    else:
        mapping, objective = inputs / f"mapping/{MAPPING_FILES[accelerator]}.yaml", "energy"
        options = ["--constraints", mapping]
    theirs = run(python, "-c", ZIGZAG, model, hardware, mapping, objective, cwd=scratch)
    energy_pj, cycles, search_seconds = map(float, theirs.output.split()[-3:])

    command = [TILEWRIGHT, "map", model, "--arch", hardware, "--objective", objective.lower(), "--json", *options]
    runs = [run(*command) for _ in range(5)]
    results = [json.loads(ours.output) for ours in runs]
    whole = statistics.median(ours.seconds for ours in runs)
    search = statistics.median(result["search_seconds"] for result in results)
    (scratch / "ours.json").write_text(runs[0].output)
    referee = Path(__file__).with_name("zigzag_score.py")
    score = json.loads(run(python, referee, scratch / "ours.json", model, hardware).output)
    energy = score["energy_pj"] / energy_pj
    cells = [
        f"{network}, `{accelerator}`, {'free, EDP' if unrolling == 'free' else 'its mapping file, energy'}",
        f"{theirs.seconds:.0f} s",
        f"{whole:.2f} s ({theirs.seconds / whole:,.0f}×)",
        f"{search * 1000:,.0f} ms ({search_seconds / search:,.0f}×)",
        f"{energy:.3f}",
        f"{energy * score['cycles'] / cycles:.3f}",
        f"{score['our_energy_pj'] / score['energy_pj'] - 1:+.2%}",
        f"{score['fullest_memory']:.0%}",
        f"{max(layer['gap'] for layer in results[0]['layers']):.1%}",
        f"{max(ours.peak_mb for ours in runs):.0f} MB",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    cases = sys.argv[1:] or HEADLINE
    if cases == ["all"]:
        cases = [f"{network}:{name}:free" for network in NETWORKS for name in ACCELERATORS]
        cases += [f"{network}:{name}:file" for network in NETWORKS for name in MAPPING_FILES]
    print(
        "| Case | ZigZag | Our command | Our search | Energy, of ZigZag's | EDP, of ZigZag's "
        "| Our model against its | Fullest memory | Gap | Peak memory |\n" + "|---" * 10 + "|"
    )
    for case in cases:
        with tempfile.TemporaryDirectory() as scratch:  # ZigZag writes its results where it runs
            print(compare(case, Path(scratch)), flush=True)


if __name__ == "__main__":
    main()
