from typing import Annotated

import typer

from tilewright.cli import options


def command(
    kind: Annotated[
        str,
        typer.Argument(
            metavar="KIND",
            help="hardware, constraints, workload or space.",
            autocompletion=options.offering("hardware", "constraints", "workload", "space"),
        ),
    ],
    json: options.Json = False,
    html: options.Html = None,
    csv: options.Csv = None,
) -> None:
    """Print the JSON Schema of a kind of file, for an editor."""
    from tilewright.commands.schema import schema
    from tilewright.report.exports import Exports
    from tilewright.report.tables import echo, print_json

    exports = Exports(html, csv)
    result = schema(kind)
    exports.write(result)
    if json:
        print_json(result.to_dict())
    else:
        echo(str(result))
