"""MobileNetV2 on ZigZag's tpu_like: layer by layer, with activations resident, and ZigZag's own planning.

python benchmarks/resident.py [--without-zigzag]
"""

import argparse
import subprocess
import sys
import tempfile
import time

from peers import python_of, zigzag_inputs

import tilewright

ZIGZAG = """
import sys
from zigzag.api import get_hardware_performance_zigzag as run
energy, cycles, *_ = run(*sys.argv[1:], opt="energy", exploit_data_locality=True, loma_show_progress_bar=False)
print(energy, cycles)
"""


def zigzag(*files: object) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as scratch:  # ZigZag writes its results where it runs
        command = [python_of("zigzag"), "-c", ZIGZAG, *map(str, files)]
        output = subprocess.run(command, cwd=scratch, check=True, capture_output=True, text=True).stdout
    energy_pj, cycles = map(float, output.split()[-2:])
    return energy_pj, cycles


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--without-zigzag", action="store_true", help="skip ZigZag's own run, which takes minutes")
    options = parser.parse_args()
    inputs = zigzag_inputs().resolve()
    model, hardware, mapping = (
        inputs / x for x in ("workload/mobilenetv2.onnx", "hardware/tpu_like.yaml", "mapping/tpu_like.yaml")
    )
    energies, checks = {}, []

    def show(label: str, start: float, energy_pj: float, cycles: float) -> None:
        energies[label] = energy_pj
        print(f"| {label} | {energy_pj:.4g} | {cycles:.4g} | {time.perf_counter() - start:.1f} s |", flush=True)

    print("| Plan | Energy, pJ | Cycles | Time |\n|---|---|---|---|")
    for unrolling, constraints in (("ZigZag's unrolling", mapping), ("free unrolling", None)):
        for plan, resident in (("layer by layer", False), ("resident", True)):
            start = time.perf_counter()
            result = tilewright.map(model, hardware, objective="energy", constraints=constraints, resident=resident)
            show(f"{plan}, {unrolling}", start, result.energy_pj, result.cycles)
        checks.append((f"resident, {unrolling}", f"layer by layer, {unrolling}", 0.5))
    if not options.without_zigzag:
        show("ZigZag, exploit_data_locality", time.perf_counter(), *zigzag(model, hardware, mapping))
        checks.append(("resident, ZigZag's unrolling", "ZigZag, exploit_data_locality", 1.0))
    print()
    for ours, other, limit in checks:
        print(f"{ours}: {energies[ours] / energies[other]:.3f} of the energy of {other} (target: under {limit})")
    sys.exit(any(energies[ours] >= limit * energies[other] for ours, other, limit in checks))


if __name__ == "__main__":
    main()
