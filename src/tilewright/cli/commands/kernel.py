from typing import Annotated

import typer

from tilewright.cli import options


def command(
    workload: options.Workload,
    gpu: Annotated[
        str,
        typer.Option(
            "--gpu", metavar="GPU", help="A built-in GPU or a GPU file.", autocompletion=options.completing("gpus")
        ),
    ] = "h100",
    size: options.Size = None,
    layer: Annotated[
        str | None, typer.Option(metavar="NAME", help="A network's layer, by name or number. The largest if left out.")
    ] = None,
    emit: Annotated[
        str | None, typer.Option(metavar="triton|cuda", help="The back end: triton, unless FILE ends in .cu.")
    ] = None,
    dtype: Annotated[
        str | None, typer.Option(metavar="fp16|bf16|int8", help="The inputs' type: fp16, or int8 if quantized.")
    ] = None,
    epilogue: Annotated[
        str,
        typer.Option(
            metavar="STEP,...",
            help="Fuse bias, residual or activations such as gelu, in this order; `layer` is the model's own.",
        ),
    ] = "",
    channels_last: Annotated[
        bool | None,
        typer.Option(
            "--channels-last/--as-written",
            help="A convolution's layout: channels last for a network's, and as written for an einsum.",
        ),
    ] = None,
    no_tensor_cores: Annotated[
        bool, typer.Option("--no-tensor-cores", help="Emit the same CUDA schedule without Tensor Cores.")
    ] = False,
    fuse: Annotated[
        bool | None,
        typer.Option(
            "--fuse/--no-fuse",
            help="One kernel for the layer's group: attention (the default), a gated pair, or a product and its norm.",
        ),
    ] = None,
    top: Annotated[int | None, typer.Option(metavar="N", help="Show, and with --tune time, the N best.")] = None,
    pick: Annotated[int, typer.Option(metavar="N", help="Emit the Nth of the ranking.")] = 1,
    tune: Annotated[bool, typer.Option("--tune", help="Time the best few on this machine's GPU.")] = False,
    steps: Annotated[bool, typer.Option("--steps", help="Print the loop nest after every step.")] = False,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="Write the kernel; - prints it alone.")
    ] = None,
    json: options.Json = False,
    html: options.Html = None,
    csv: options.Csv = None,
) -> None:
    """Turn a layer into a Tensor Core kernel, and explain the choice."""
    from tilewright.commands.kernel import kernel
    from tilewright.report import kernel as views
    from tilewright.report.exports import Exports
    from tilewright.report.tables import echo, note, plain, print_json

    exports = Exports(html, csv, workload, gpu, output)
    result = kernel(
        workload,
        gpu,
        size=size,
        layer=layer,
        emit=emit,
        dtype=dtype,
        epilogue=epilogue,
        channels_last=channels_last,
        tensor_cores=not no_tensor_cores,
        fuse=fuse,
        top=top,
        pick=pick,
        tune=tune,
        output=None if output == "-" else output,
    )
    exports.write(result)
    if json:
        print_json(result.to_dict())
    elif output == "-":
        echo(result.source.rstrip("\n"))
    else:
        echo(*views.report(result, top, steps))
        note(f"Wrote {plain(output)}." if output else "Write the kernel with -o FILE.")
    for text in result.notes:
        note(plain(text))
