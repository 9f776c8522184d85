from typing import Annotated

import typer

from tilewright.cli import options


def command(
    workload: options.Workload,
    arch: Annotated[
        list[str],
        typer.Option(
            "--arch",
            metavar="ARCH",
            help="A hardware file or a built-in. Repeat it to compare several.",
            autocompletion=options.completing("accelerators"),
        ),
    ],
    objective: Annotated[
        str,
        typer.Option(
            metavar="edp|energy|latency",
            help="What to minimise; edp is energy × cycles.",
            autocompletion=options.offering("edp", "energy", "latency"),
        ),
    ] = "edp",
    constraints: Annotated[
        str | None, typer.Option(metavar="FILE", help="A constraints file, a ZigZag mapping file or a saved result.")
    ] = None,
    search: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="exact, or the classic exhaustive, stationary, reuse or iterative.",
            autocompletion=options.offering("exact", "exhaustive", "stationary", "reuse", "iterative"),
        ),
    ] = "exact",
    even: Annotated[bool, typer.Option("--even", help="Cut all operands at the same loops.")] = False,
    layerwise: options.Layerwise = False,
    resident: options.Resident = False,
    fuse: options.Fuse = False,
    time_limit: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Stop then, with the best mappings and their proven gaps.")
    ] = None,
    threads: options.Threads = None,
    size: options.Size = None,
    bits: options.Bits = None,
    sparsity: options.Sparsity = None,
    input: Annotated[
        str | None,
        typer.Option(metavar="X.npy", help="An input on which --sparsity measured finds activations' zeros."),
    ] = None,
    phase: Annotated[
        str | None,
        typer.Option(
            metavar="prefill|decode",
            help="A language model reads `sequence` tokens, or makes one more. Both if left out.",
            autocompletion=options.offering("prefill", "decode"),
        ),
    ] = None,
    chips: Annotated[
        str | None,
        typer.Option(metavar="N|auto", help="Chips that share the work; auto takes the fewest that hold it."),
    ] = None,
    split: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND=N,...", help="Pin the tensor, expert, data and pipeline parallelism."),
    ] = None,
    curve: Annotated[
        bool, typer.Option("--curve", help="Also find the least off-chip traffic for each size of the shared buffer.")
    ] = False,
    layer: options.Layer = None,
    all: options.All = False,
    json: options.Json = False,
    html: options.Html = None,
    csv: options.Csv = None,
) -> None:
    """Find the best plan for a network, with its energy and cycles."""
    from tilewright.commands.map import map
    from tilewright.report import plans
    from tilewright.report.exports import Exports
    from tilewright.report.tables import echo, note, note_compiling, print_json, progress_bar

    exports = Exports(html, csv, workload, *arch, constraints, input)
    with progress_bar("Mapping") as progress:
        comparison = map(
            workload,
            tuple(arch),
            objective=objective,
            constraints=constraints,
            search=search,
            even=even,
            layerwise=layerwise,
            resident=resident,
            fuse=fuse,
            time_limit=time_limit,
            threads=threads,
            size=size,
            bits=bits,
            sparsity=sparsity,
            input=input,
            phase=phase,
            chips=chips,
            split=split,
            curve=curve,
            layer=layer,
            all=all,
            progress=progress,
            on_compile=note_compiling,
        )
    result = comparison if len(comparison.results) > 1 else comparison.results[0]
    exports.write(result)
    if json:
        print_json(plans.to_json(result))
    else:
        echo(*plans.report(result))
    for text in plans.notes(result):
        note(text)
