"""Arguments and options that several commands share. Their values are text; `commands.arguments` reads them."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from tilewright.formats.presets import Kind


def completing(*kinds: "Kind") -> Callable[[str], list[str]]:
    """Offers the shell the built-ins of these kinds, or of all. Where none matches, it completes paths by itself."""

    def complete(incomplete: str) -> list[str]:
        from tilewright.formats.presets import presets

        names = [name for name in presets(*kinds) if name.startswith(incomplete)]
        return names + sorted(path.name for path in Path().glob(f"{incomplete}*")) if names and kinds else names

    return complete


def offering(*choices: str) -> Callable[[], list[str]]:
    """Offers the shell these words. The command checks them itself, for its Python callers too."""
    return lambda: list(choices)


Workload = Annotated[
    str,
    typer.Argument(
        metavar="WORKLOAD",
        help='A file, a built-in network, or an einsum like "O[m,k] += I[m,c] * W[c,k]".',
        autocompletion=completing("networks"),
    ),
]
Arch = Annotated[
    str,
    typer.Option(
        "--arch",
        metavar="ARCH",
        help="A hardware file or a built-in accelerator.",
        autocompletion=completing("accelerators"),
    ),
]
Size = Annotated[
    list[str] | None,
    typer.Option("--size", metavar="NAME=N,...", help="Sizes of an einsum's loops or a model's symbolic dimensions."),
]
Bits = Annotated[
    str | None,
    typer.Option(
        "--bits",
        metavar="BITS",
        help="Bit widths: 8 for all operands, or some of W=4,I=8,O=8,KV=8,group=64,partial=32.",
    ),
]
Sparsity = Annotated[
    list[str] | None,
    typer.Option(
        "--sparsity",
        metavar="W=2:4,I=0.5",
        help="Patterns or shares of non-zeros, over the model's own; or `measured`, from its values.",
        autocompletion=offering("measured"),
    ),
]
Layer = Annotated[
    str | None,
    typer.Option("--layer", metavar="NAME", help="Show one layer in full, by its name or its number in the table."),
]
Layerwise = Annotated[bool, typer.Option("--layerwise", help="Send every tensor through the outermost memory.")]
Resident = Annotated[bool, typer.Option("--resident", help="Let whole tensors stay on the chip between layers.")]
Fuse = Annotated[bool, typer.Option("--fuse", help="Also fuse layers tile by tile. Most accelerators do by default.")]
All = Annotated[bool, typer.Option("--all", help="Show every layer's row, where the default groups them.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of tables.")]
Html = Annotated[str | None, typer.Option("--html", metavar="FILE", help="Also write a page that works offline.")]
Csv = Annotated[str | None, typer.Option("--csv", metavar="FILE", help="Also write the main table for a spreadsheet.")]
Threads = Annotated[
    int | None, typer.Option("--threads", min=1, metavar="N", help="Threads to use; all cores if left out.")
]
