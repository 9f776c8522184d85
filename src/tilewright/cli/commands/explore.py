from typing import Annotated

import typer

from tilewright.cli import options


def command(
    workloads: Annotated[
        list[str], typer.Argument(metavar="WORKLOAD...", help="Files, built-in networks or einsums to design for.")
    ],
    space: Annotated[str, typer.Option("--space", metavar="SPACE", help="A space file or a built-in.")] = "edge",
    area: Annotated[str | None, typer.Option("--area", metavar="AREA", help='The budget, like "2 mm2".')] = None,
    power: Annotated[
        str | None, typer.Option("--power", metavar="POWER", help='The most mean power, like "300 mW".')
    ] = None,
    rate: Annotated[
        str | None, typer.Option(metavar="N", help="The inferences a second that a design must run.")
    ] = None,
    node: Annotated[
        str | None, typer.Option("--node", metavar="NODE", help='In place of the space\'s, like "7 nm".')
    ] = None,
    clock: Annotated[
        str | None, typer.Option("--clock", metavar="CLOCK", help='In place of the space\'s, like "1 GHz".')
    ] = None,
    weights: Annotated[
        str | None, typer.Option(metavar="N,...", help="How often each workload runs; once each if left out.")
    ] = None,
    objective: Annotated[
        str,
        typer.Option(metavar="edp|energy|latency", help="What to plan for, and to choose a design by."),
    ] = "edp",
    layerwise: options.Layerwise = False,
    resident: options.Resident = False,
    fuse: options.Fuse = False,
    best: Annotated[bool, typer.Option("--best", help="Find only the best design, which is much quicker.")] = False,
    pick: Annotated[int | None, typer.Option(metavar="ROW", help="Choose this row of the front, not the best.")] = None,
    arch: Annotated[
        str | None, typer.Option("--arch", metavar="ARCH", help="Choose and explain this accelerator instead.")
    ] = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=V,...", help="Sweep a key of --arch, like sram.size=64KiB,1MiB. May be repeated."),
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Show the chosen design's limits, doublings and robustness.")
    ] = False,
    baseline: Annotated[
        str | None, typer.Option(metavar="ARCH", help="Compare with this one, rebuilt from the pool at equal area.")
    ] = None,
    save: Annotated[str | None, typer.Option(metavar="FILE", help="Write the chosen design to a new file.")] = None,
    store: Annotated[str | None, typer.Option(metavar="FILE", help="Keep results here, and resume from them.")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    workers: Annotated[int | None, typer.Option(metavar="N", help="Processes to use; all cores if left out.")] = None,
    effort: Annotated[
        str | None, typer.Option(metavar="SECONDS|all", help="Work on planning designs, in about seconds of one core.")
    ] = None,
    time_limit: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="For one plan on one design; with --layerwise, one layer.")
    ] = None,
    size: options.Size = None,
    bits: options.Bits = None,
    sparsity: options.Sparsity = None,
    phase: Annotated[
        str | None, typer.Option(metavar="prefill|decode", help="The step of a language model to design for.")
    ] = None,
    json: options.Json = False,
    html: options.Html = None,
    csv: options.Csv = None,
) -> None:
    """Find the best accelerators for an area, a power and a rate: the Pareto front of area, energy and cycles."""
    from tilewright.commands.explore import explore
    from tilewright.explore.results import Unfinished
    from tilewright.report import explore as views
    from tilewright.report.exports import Exports
    from tilewright.report.tables import echo, note, note_compiling, print_json, progress_bar

    exports = Exports(html, csv, *workloads, space, arch, baseline, save, store)
    mistake = None
    try:
        with progress_bar("Exploring") as progress:
            result = explore(
                workloads,
                space,
                area,
                power=power,
                rate=rate,
                node=node,
                clock=clock,
                weights=weights,
                layerwise=layerwise,
                resident=resident,
                fuse=fuse,
                vary=vary,
                effort=effort,
                objective=objective,
                best=best,
                pick=pick,
                arch=arch,
                explain=explain,
                baseline=baseline,
                save=save,
                store=store,
                scheduler=scheduler,
                workers=workers,
                time_limit=time_limit,
                size=size,
                bits=bits,
                phase=phase,
                sparsity=sparsity,
                progress=progress,
                on_compile=note_compiling,
            )
    except Unfinished as error:
        result, mistake = error.result, error
    except KeyboardInterrupt:
        note("Stopped. The same command resumes." if store else "Stopped. With --store FILE a run can be resumed.")
        raise
    exports.write(result)
    if json:
        print_json(result.to_dict())
    else:
        echo(*views.report(result))
    for text in views.notes(result):
        note(text)
    if mistake:
        raise mistake
