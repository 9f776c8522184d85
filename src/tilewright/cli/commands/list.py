from tilewright.cli import options


def command(json: options.Json = False, html: options.Html = None, csv: options.Csv = None) -> None:
    """List the built-in networks, accelerators, spaces and GPUs."""
    from tilewright.commands.list import list as listing
    from tilewright.report.builtins import listing_table
    from tilewright.report.exports import Exports
    from tilewright.report.tables import echo, print_json

    exports = Exports(html, csv)
    result = listing()
    exports.write(result)
    if json:
        print_json(result.to_dict())
    else:
        echo(listing_table(result))
