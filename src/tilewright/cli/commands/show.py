from typing import Annotated

import typer

from tilewright.cli import options


def command(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A name from `tilewright list`.")],
    json: options.Json = False,
) -> None:
    """Print a built-in as a YAML file to copy and edit."""
    from tilewright.commands.show import show
    from tilewright.report.tables import echo, print_json

    result = show(name)
    if json:
        print_json(result.to_dict())
    else:
        echo(result.yaml.rstrip("\n"))
