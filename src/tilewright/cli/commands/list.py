from tilewright.cli import options


def command(json: options.Json = False) -> None:
    """List the built-in networks, accelerators, spaces and GPUs."""
    from tilewright.commands.list import list as listing
    from tilewright.report.tables import echo, print_json, table

    result = listing()
    if json:
        print_json(result.to_dict())
    else:
        rows = [(preset.name, preset.kind.removesuffix("s"), preset.summary) for preset in result.presets]
        echo(table(("Name", "Kind", "What it is"), rows, align="lll"))
