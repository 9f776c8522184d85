"""The table of docs/estimates.md: estimated energies against those of Jouppi et al., ISCA 2021, table 2.

python benchmarks/estimates.py
"""

from validation import markdown

from tilewright.hardware.technology import mac_costs, memory_costs
from tilewright.precision import Precision

NODES_NM = (45, 7)
MACS_PJ = {8: (0.2 + 0.03, 0.07 + 0.007), 32: (3.1 + 0.1, 1.48 + 0.03)}  # a product and a sum of that width
READS_PJ = {8: (10, 7.5), 32: (20, 8.5), 1024: (100, 14)}  # of 64 bits, by KiB


def table() -> str:
    ours = {f"{bits}-bit MAC": [mac_costs(Precision(*[bits] * 4), x).energy_pj for x in NODES_NM] for bits in MACS_PJ}
    ours |= {
        f"64 bits from {kib:,} KiB": [memory_costs(kib * 2**13, 64, x).read_pj for x in NODES_NM] for kib in READS_PJ
    }
    rows = [
        (
            name,
            *(
                cell
                for own, x in zip(ours[name], theirs, strict=True)
                for cell in (f"{x:.3g}", f"{own:.3g}", f"{own / x:.2f}")
            ),
        )
        for name, theirs in zip(ours, (*MACS_PJ.values(), *READS_PJ.values()), strict=True)
    ]
    return markdown(("pJ", *(x for node in NODES_NM for x in (f"Published, {node} nm", "Estimated", "Ratio"))), rows)


if __name__ == "__main__":
    print(table())
