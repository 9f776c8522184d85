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
    """Quantize, compile and run a network on a simulated TPU, and say where the cycles went."""
    from tilewright.commands.simulate import simulate
    from tilewright.report import simulate as views
    from tilewright.report.exports import Exports
    from tilewright.report.tables import echo, note, note_compiling, print_json, progress_bar

    exports = Exports(html, csv, workload, arch, input, output, calibrate, program, trace, weights)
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
