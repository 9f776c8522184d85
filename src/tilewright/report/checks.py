"""The model and the executor side by side."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from tilewright.commands.evaluate import Evaluation
from tilewright.hardware import Flow
from tilewright.report.tables import table

if TYPE_CHECKING:
    from tilewright.commands.check import Check

_FLOWS = {flow.name.lower().replace("_", " "): f"elements {flow.words}" for flow in Flow}


def report(result: Evaluation) -> Iterator[str]:
    """A row for each layer that was run, and every count of a layer that differs or was run alone."""
    if not result.checks:
        return
    for check in result.checks:
        if len(result.checks) == 1 or not check.agrees:
            yield _counts(check)
    header = ("Executed", "Model accesses", "Executor accesses", "Model cycles", "Executor cycles", "Error")
    yield table((*header, "Counts", "Outputs"), map(_row, result.checks), align="lrrrrrll")


def differences(result: Evaluation) -> list[str]:
    return [f"Difference in {check.layer.name}: {text}." for check in result.checks for text in check.differences]


def _row(check: Check) -> tuple[str, ...]:
    model, executed = (sum(sum(x.accesses) for x in side.levels) for side in (check.cost, check.execution))
    return (
        check.layer.name,
        *(f"{count:,}" for count in (model, executed, check.cost.cycles, check.execution.cycles)),
        f"{check.cycle_error:+.1%}",
        "agree" if all(count.agrees for count in check.counts) else "DIFFER",
        "equal NumPy's" if check.execution.correct else "WRONG",
    )


def _counts(check: Check) -> str:
    rows = []
    for count in check.counts:
        place = f"{count.operand} in {count.memory}" if count.memory else count.operand
        what = ", ".join(_FLOWS.get(part, part) for part in count.what.split(", "))
        remark = "DIFFERS" if not count.agrees else f"within {count.tolerance:,}" if count.tolerance else ""
        rows.append((place, what, f"{count.model:,}", f"{count.executed:,}", remark))
    busy = {(port.memory, port.port): port.busy_cycles for port in check.execution.ports}
    for memory, port, cycles in check.cost.ports:
        rows.append((f"{memory} {port}", "cycles busy", f"{cycles:,.0f}", f"{busy.get((memory, port), 0):,.0f}", ""))
    return table((check.layer.name, "Count", "Model", "Executor", ""), rows, align="llrrl")
