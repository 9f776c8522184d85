from typing import Annotated

import typer

from tilewright.cli import options


def command(
    workload: options.Workload,
    arch: options.Arch,
    mapping: Annotated[
        str, typer.Option(metavar="FILE", help="A result of `map --json`, or constraints that pin whole mappings.")
    ],
    execute: Annotated[
        bool, typer.Option("--execute", help="Also run the mappings on real values; exit 1 if any count differs.")
    ] = False,
    size: options.Size = None,
    bits: options.Bits = None,
    sparsity: options.Sparsity = None,
    layer: options.Layer = None,
    all: options.All = False,
    json: options.Json = False,
    html: options.Html = None,
    csv: options.Csv = None,
) -> None:
    """Price given mappings, and check the model by running them."""
    from tilewright.commands.evaluate import evaluate
    from tilewright.report import checks, plans
    from tilewright.report.exports import Exports
    from tilewright.report.tables import echo, note, print_json, progress_bar

    exports = Exports(html, csv, workload, arch, mapping)
    with progress_bar("Executing" if execute else "Evaluating") as progress:
        result = evaluate(
            workload,
            arch,
            mapping,
            execute=execute,
            size=size,
            bits=bits,
            sparsity=sparsity,
            layer=layer,
            all=all,
            progress=progress,
        )
    exports.write(result)
    if json:
        print_json(plans.to_json(result))
    else:
        echo(*plans.report(result), *checks.report(result))
    for text in (*plans.notes(result), *checks.differences(result)):
        note(text)
    if not result.agrees:
        raise typer.Exit(1)
