"""Compute src/tilewright/presets/zigzag_sram.csv with CACTI as ZigZag sets it up. Needs zigzag-dse 3.9.1.

python scripts/make_zigzag_table.py > src/tilewright/presets/zigzag_sram.csv
"""

import contextlib
import csv
import io
import itertools
import shutil
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import yaml
from zigzag.cacti.cacti_master import cacti_top

FORMAT = 1
PORTS = ((0, 0, 1), (1, 1, 0), (2, 2, 0))  # that read, write, and do both
WIDTHS_BITS = [2**n for n in range(3, 13)]
SIZES_BITS = [2**n for n in range(9, 29)]


def costs(folder: Path, ports: tuple[int, ...], width: int, size: int) -> list[float] | None:
    """None where CACTI finds no array of that shape."""
    pool = folder / "pool.yaml"
    pool.write_text("")
    with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(FileNotFoundError):
        cacti_top.run_cacti("sram", *map(str, (size // 8, width, *ports, 1, pool, 0.022)))
    for memory in (yaml.safe_load(pool.read_text()) or {}).values():
        return [1000 * memory["cost"]["read_word"], 1000 * memory["cost"]["write_word"], memory["area"]]
    return None


def main() -> None:
    print(f"# format {FORMAT}: SRAM at 22 nm with one bank; CACTI 7 as zigzag-dse {version('zigzag-dse')} runs it")
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(["ports", "width_bits", "size_bits", "read_pj", "write_pj", "area_mm2"])
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(Path(cacti_top.__file__).parent, Path(scratch) / "cacti_master")
        for ports, width, size in itertools.product(PORTS, WIDTHS_BITS, SIZES_BITS):
            if found := costs(folder, ports, width, size):
                table.writerow([sum(ports), width, size, *(f"{cost:.6g}" for cost in found)])


if __name__ == "__main__":
    main()
