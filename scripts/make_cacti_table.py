"""Compute src/tilewright/presets/cacti.csv with CACTI 7. Needs Python 3.12 and the `cacti` extra.

python scripts/make_cacti_table.py > src/tilewright/presets/cacti.csv
"""

import csv
import sys
from importlib.metadata import version

from hwcomponents_cacti import SRAM

FORMAT = 2
NODES_NM = (22, 32, 45, 65, 90)  # the nodes that CACTI has device data for
PORTS = {22: (1, 2, 4)}  # what more ports add is a matter of geometry, so one node stands for all
WIDTHS_BITS = (32, 64, 128, 256, 512, 1024, 2048)
LEAST_WORDS = 64  # the wrapper scales shallower or narrower memories by a rule of thumb
MOST_BITS = 32 * 2**23


def main() -> None:
    print(f"# format {FORMAT}: SRAM with one bank; hwcomponents-cacti {version('hwcomponents-cacti')}")
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(["node_nm", "ports", "width_bits", "size_bits", "read_pj", "write_pj", "area_mm2", "leakage_mw"])
    shapes = ((node, ports, width) for node in NODES_NM for ports in PORTS.get(node, (1,)) for width in WIDTHS_BITS)
    for node, ports, width in shapes:
        size = LEAST_WORDS * width
        while size <= MOST_BITS:
            sram = SRAM(tech_node=node / 1e9, size=size, width=width, n_rw_ports=ports)
            costs = (
                sram.read_energy * 1e12,
                sram.write_energy * 1e12,
                sram.cacti_area * 1e6,
                sram.cacti_leak_power * 1e3,
            )
            table.writerow([node, ports, width, size, *(f"{cost:.6g}" for cost in costs)])
            size *= 2


if __name__ == "__main__":
    main()
