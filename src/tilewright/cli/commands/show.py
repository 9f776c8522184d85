from typing import Annotated

import typer

from tilewright.cli import options


def command(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="A name from `tilewright list`.", autocompletion=options.completing())
    ],
    json: options.Json = False,
    html: options.Html = None,
    csv: options.Csv = None,
) -> None:
    """Print a built-in as a YAML file to copy and edit."""
    from tilewright.commands.show import show
    from tilewright.report.exports import Exports
    from tilewright.report.tables import echo, print_json

    exports = Exports(html, csv)
    result = show(name)
    exports.write(result)
    if json:
        print_json(result.to_dict())
    else:
        echo(result.yaml.rstrip("\n"))
