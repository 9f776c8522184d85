"""The page of `kernel`."""

from itertools import pairwise
from typing import Any

from tilewright.gpu.ranking import LIMITS, Ranked
from tilewright.gpu.result import Kernel
from tilewright.report import kernel as views
from tilewright.report.html import charts
from tilewright.report.html.blocks import Block, Chart, Code, Columns, Page, Panel, Picker, Section, Tabs
from tilewright.report.html.charts import Unit
from tilewright.report.spreadsheet import Record
from tilewright.units import format_time

_SHOWN = 100
_TIME = Unit("Time", "s", 1e-6)
_BACK_ENDS = {"triton": ("Triton", "kernel.py"), "cuda": ("CUDA", "kernel.cu")}


def page(result: Kernel) -> Page:
    ranked = result.ranked[:_SHOWN]
    heading, ranking = views.heading(result), views.ranking_table(result, len(ranked))
    language, file_name = _BACK_ENDS[result.schedule.emit]
    marked = ranked.index(result.chosen) if result.chosen in ranked else None
    hint = f"The best {len(ranked):,} of {result.considered:,}. Click one for its limits."
    blocks: list[Block] = [
        Columns([Section("Why this kernel", result.explanation), _limits(result.chosen)]),
        Section("Tensorization", [_steps(result)], "Each step rewrites the loop nest.")
        if result.steps
        else Section("Loop nest", [Code(str(result.schedule.nest))]),
        Section("Ranking", [_ranking(ranked), Picker(ranking, marked)], hint),
        Section("Source", [Code(result.source, file_name)]),
    ]
    panels = [
        Panel(f"{number}. {x.config}", f"Predicted {_time(x.predicted_us)}, limited by {x.bottleneck}.", [_limits(x)])
        for number, x in enumerate(ranked, 1)
    ]
    title = f"A {language} kernel for {result.schedule.gpu.name}"
    return Page(title, heading, _headlines(result.chosen), blocks, panels, result.notes)


def records(result: Kernel) -> list[Record]:
    """A row for each configuration, from the best."""
    content: dict[str, Any] = result.to_dict()
    return [
        {"rank": rank} | entry | {"split_k": entry.get("split_k", 1)} for rank, entry in enumerate(content["ranked"], 1)
    ]


def _headlines(chosen: Ranked) -> dict[str, str]:
    config = chosen.config
    return {
        "Predicted": _time(chosen.predicted_us),
        **({} if chosen.measured_us is None else {"Measured": _time(chosen.measured_us)}),
        "Tile": f"{config.block_m} × {config.block_n} × {config.block_k}",
        "Warps": str(config.warps),
        "Stages": str(config.stages),
        "Limit": chosen.bottleneck,
    }


def _steps(result: Kernel) -> Tabs:
    pages = {}
    for number, (before, after) in enumerate(pairwise(result.steps), 1):
        sides = [Section("Before", [Code(str(before))]), Section("After", [Code(str(after))])]
        pages[f"{number}. {after.step}"] = [Columns(sides)]
    return Tabs(pages)


def _limits(ranked: Ranked) -> Section:
    bars = charts.by_row("Limits", LIMITS, {"Alone": ranked.limits_us}, _TIME, {"Alone": charts.BLUE})
    return Section("Limits", [bars], "What each would take by itself.")


def _ranking(ranked: tuple[Ranked, ...]) -> Chart:
    def dots(name: str, times: dict[int, float], **marker: object) -> charts.Trace:
        points = {n: (n + 1, time * _TIME.scale, f"{ranked[n].config}\n{_time(time)}") for n, time in times.items()}
        return charts.dots(name, points, **marker)

    traces = [
        dots(
            f"Limited by {limit}",
            {n: x.predicted_us for n, x in enumerate(ranked) if x.bottleneck == limit},
            color=colour,
        )
        for limit, colour in zip(
            LIMITS, (charts.BLUE, charts.ORANGE, charts.GREEN, charts.RED, *charts.PALETTE[4:]), strict=False
        )
    ]
    measured = {n: x.measured_us for n, x in enumerate(ranked) if x.measured_us is not None}
    traces.append(dots("Measured", measured, color=charts.INK, symbol="diamond"))
    ranks = Unit("Rank").axis() | {"range": [0.4, len(ranked) + 0.6], "dtick": max(1, len(ranked) // 10)}
    return charts.chart("Ranking", traces, ranks, _TIME.axis(), showlegend=True)


def _time(microseconds: float) -> str:
    return format_time(microseconds / 1e6)
