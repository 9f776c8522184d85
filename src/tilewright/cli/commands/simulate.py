from typing import Annotated

import typer

from tilewright.cli import options


def command(
    workload: options.Workload,
    arch: options.Arch,
    input: Annotated[
        str | None, typer.Option(metavar="X.npy", help="The input, or several by name in an .npz. Random if left out.")
    ] = None,
    output: Annotated[
        str | None, typer.Option(metavar="Y.npy", help="Write the first output, or all of them to an .npz.")
    ] = None,
    calibrate: Annotated[
        str | None,
        typer.Option(metavar="SAMPLES.npy", help="Sample inputs that set the scales. The input if left out."),
    ] = None,
    program: Annotated[
        str | None, typer.Option(metavar="FILE.tpu", help="Write the program as text, or to a .tpub as binary.")
    ] = None,
    trace: Annotated[str | None, typer.Option(metavar="FILE.json", help="Write a timeline for Perfetto.")] = None,
    weights: Annotated[
        str | None, typer.Option(metavar="W.npy", help="The weight memory, if WORKLOAD is a .tpu or .tpub program.")
    ] = None,
    mapping: Annotated[
        str | None, typer.Option(metavar="RESULT.json", help="Run this plan instead of the one that map finds.")
    ] = None,
    layerwise: options.Layerwise = False,
    resident: options.Resident = False,
    fuse: options.Fuse = False,
    objective: Annotated[
        str | None,
        typer.Option(
            metavar="edp|energy|latency",
            help="What the plan minimises, as for map.",
            autocompletion=options.offering("edp", "energy", "latency"),
        ),
    ] = None,
    constraints: Annotated[
        str | None, typer.Option(metavar="FILE", help="Constraints on the plan, as for map.")
    ] = None,
    time_limit: Annotated[float | None, typer.Option(metavar="SECONDS", help="Stop the search then.")] = None,
    values: Annotated[
        bool | None,
        typer.Option(help="Compute values and errors. By default, only if any are given, written or in the model."),
    ] = None,
    registers: Annotated[
        bool, typer.Option("--registers", help="Move every value through every cell: the same answer, far slower.")
    ] = False,
    watch: Annotated[
        int, typer.Option(min=0, metavar="N", help="Print the cells in the array's first N cycles of work.")
    ] = 0,
    size: options.Size = None,
    seed: Annotated[int, typer.Option(metavar="N", help="The seed of random inputs and weights.")] = 0,
    threads: options.Threads = None,
    json: options.Json = False,
    html: options.Html = None,
    csv: options.Csv = None,
) -> None:
    """Run a network's plan on a simulated TPU, and say where the cycles went."""
    from tilewright.commands.simulate import simulate
    from tilewright.report import simulate as views
    from tilewright.report.exports import Exports
    from tilewright.report.tables import echo, note, note_compiling, print_json, progress_bar

    exports = Exports(
        html, csv, workload, arch, input, output, calibrate, program, trace, weights, mapping, constraints
    )
    with progress_bar("Simulating") as progress:
        result = simulate(
            workload,
            arch,
            input=input,
            output=output,
            calibrate=calibrate,
            weights=weights,
            program=program,
            trace=trace,
            mapping=mapping,
            layerwise=layerwise,
            resident=resident,
            fuse=fuse,
            objective=objective,
            constraints=constraints,
            time_limit=time_limit,
            values=values,
            registers=registers or watch > 0,
            size=size,
            seed=seed,
            threads=threads,
            progress=progress,
            on_compile=note_compiling,
        )
    exports.write(result)
    if json:
        print_json(result.to_dict())
    else:
        echo(*views.cells(result, watch), *views.report(result))
    for text in views.notes(result):
        note(text)
