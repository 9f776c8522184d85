"""The least off-chip traffic against the size of the shared buffer."""

from tilewright.hardware import Schedule
from tilewright.plan.curve import Curve, Point, Traffic
from tilewright.report.tables import Table, plain, table
from tilewright.units import format_size

LABELS = {Schedule.LAYERWISE: "Layer by layer", Schedule.RESIDENT: "Resident", Schedule.FUSED: "Fused"}
LEAST = "Least possible"


def title(curve: Curve) -> str:
    return plain(f"Least traffic off the chip, by the size of {curve.memory}")


def traffic_table(curve: Curve) -> Table:
    def row(point: Point) -> list[str]:
        size = format_size(point.size_bits) + " (now)" * (point.size_bits == curve.own_bits)
        return [size, *(cell(point.traffic.get(x)) for x in LABELS), format_size(curve.least_bits)]

    return table(("Size", *LABELS.values(), LEAST), map(row, curve.points))


def cell(traffic: Traffic | None) -> str:
    if traffic is None:
        return "-"
    return format_size(traffic.bits) + f" ({max(traffic.gap, 1e-3):,.1%})" * bool(traffic.gap)


def legend(curve: Curve) -> str:
    every = [point.traffic.get(x) for point in curve.points for x in LABELS]
    unproven = "A figure with a share is only proven within that share of the best; the others are optimal."
    said = [unproven if any(x and x.gap for x in every) else "Each figure is proven optimal."]
    return " ".join(said + ["A dash says that no plan fits."] * (None in every))
