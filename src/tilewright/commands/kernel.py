"""`kernel`: a layer as a Tensor Core kernel."""

import time
from collections.abc import Iterator, Sequence
from typing import get_args

from tilewright.commands.arguments import Sizes, checked, parse_choice, parse_sizes
from tilewright.errors import UserError
from tilewright.formats.documents import Source
from tilewright.formats.output import check_writable, write_whole
from tilewright.formats.workloads import Workload, load_network
from tilewright.gpu import measure, product
from tilewright.gpu.catalog import load_gpu
from tilewright.gpu.device import NUMBER_TYPES, Gpu, NumberType
from tilewright.gpu.emit import source_of
from tilewright.gpu.fused.finding import group_around
from tilewright.gpu.fused.group import Group, NoGroupError
from tilewright.gpu.fused.schedule import FusedSchedule, rank_group
from tilewright.gpu.ranking import rank
from tilewright.gpu.result import Kernel, explain
from tilewright.gpu.schedule import Schedule, schedule
from tilewright.gpu.tiling import Config, Emit
from tilewright.workload import Layer, Network


@checked
def kernel(
    workload: Workload,
    gpu: Source | Gpu = "h100",
    *,
    size: Sizes = None,
    layer: str | int | None = None,
    emit: str | None = None,
    dtype: str | None = None,
    epilogue: str | Sequence[str] = (),
    channels_last: bool | None = None,
    tensor_cores: bool = True,
    fuse: bool | None = None,
    top: int | None = None,
    pick: int = 1,
    tune: bool = False,
    output: Source | None = None,
) -> Kernel:
    """Rank a layer's configurations for a GPU and write the best as source. Only `tune` needs the GPU itself.

    `top` keeps that many of the ranking, and is how many `tune` times. `pick` takes another than the first.
    A layer of an attention gives all of it, unless `fuse` is False. If it is True, any other group does too.
    """
    device, back_end = load_gpu(gpu), _back_end(emit, output, tensor_cores)
    if top is not None and top < 1:
        raise UserError(f"--top is {top}. Give 1 or more.")
    check_writable([output], (workload, gpu))
    network = load_network(workload, parse_sizes(size))
    chosen_layer = _chosen_layer(network, layer)
    number = _number_type(dtype, chosen_layer)
    steps = epilogue.replace(",", " ").lower().split() if isinstance(epilogue, str) else epilogue
    alone = "--emit cuda" if back_end == "cuda" else "--epilogue" if steps else ""
    problem, notes = _group(network, chosen_layer, number, fuse, alone)
    if problem is None:
        last = chosen_layer.op == "Conv" if channels_last is None else channels_last
        problem = product.as_product(chosen_layer, number, steps, product.channels_last(chosen_layer) if last else None)
        notes += _notes(network, problem, device, layer is None, last)

    def scheduled(config: Config) -> Schedule | FusedSchedule:
        if isinstance(problem, Group):
            return FusedSchedule(problem, device, config)
        return schedule(problem, device, config, back_end, tensor_cores)

    start = time.perf_counter()
    ranked = rank_group(problem, device) if isinstance(problem, Group) else rank(problem, device, back_end)
    seconds = time.perf_counter() - start
    if not 1 <= pick <= len(ranked):
        raise UserError(f"--pick is {pick} and the ranking has {len(ranked)} configurations. Pick one of them.")
    if tune:
        timed = top or measure.TUNED
        ranked[:timed] = measure.tune(problem, device, back_end, ranked[:timed], tensor_cores)
    chosen = ranked[pick - 1]
    plan = scheduled(chosen.config)
    reasons = tuple(explain(plan, chosen, ranked))
    source = source_of(plan, reasons)
    if output is not None:
        write_whole(output, source)
    return Kernel(source, plan, chosen, tuple(ranked[:top]), len(ranked), seconds, reasons, tuple(notes))


def _group(
    network: Network, layer: Layer, number: NumberType, fuse: bool | None, alone: str
) -> tuple[Group | product.Product | None, list[str]]:
    """The group to emit for a layer, if any, and notes. `alone` is an option that only single products take."""
    if fuse and alone:
        raise UserError(f"Fused kernels are in Triton, with the model's own steps. Leave out {alone} or --fuse.")
    if fuse is False or alone:
        return None, []
    try:
        group = group_around(network, layer, number, attention_only=fuse is None and layer.is_product)
    except NoGroupError as error:
        reason = (
            str(error) or "it is no part of an attention, a gated pair of products, or a product with a normalisation"
        )
        if fuse or (error.args and not layer.is_product):
            raise UserError(
                f"Layer {layer.name} cannot be fused: {reason}. Choose a product, without --fuse."
            ) from None
        return None, [f"The kernel is of {layer.name} alone, since {reason}."] if error.args else []
    notes = ["The times of fused kernels are estimates: none has been measured. On a GPU, use --tune."]
    if left := network.layers[network.places[group.layers[-1].name]].epilogue[len(group.layers[-1].epilogue) :]:
        notes.append(f"The kernel leaves out the {', '.join(x.op for x in left)} after {group.layers[-1].name}.")
    if any(any(x.sparsity) for x in group.layers):
        notes.append("The kernel is dense: it gains nothing from the layers' densities.")
    return group, notes


def _back_end(emit: str | None, output: Source | None, tensor_cores: bool) -> Emit:
    implied = "cuda" if not tensor_cores or str(output).endswith(".cu") else "triton"
    if parse_choice(emit or implied, get_args(Emit), "--emit") == "cuda":
        return "cuda"
    if not tensor_cores:
        raise UserError("Only the CUDA back end can leave out the Tensor Cores. Use --emit cuda.")
    return "triton"


def _number_type(dtype: str | None, layer: Layer) -> NumberType:
    name = dtype or ("int8" if 0 < max(layer.bits.W, layer.bits.I) <= 8 else "fp16")
    spelled_out = {number.torch: number.name for number in NUMBER_TYPES.values()}
    return NUMBER_TYPES[parse_choice(spelled_out.get(name, name), list(NUMBER_TYPES), "--dtype")]


def _chosen_layer(network: Network, name: str | int | None) -> Layer:
    """The layer that was named, or else the product with the most work."""
    if name is None:
        return max(network.layers, key=lambda layer: (product.why_no_product(layer) is None, layer.macs))
    from tilewright.plan.result import find_layer

    found = find_layer(network, name)
    return next(layer for layer in network.layers if layer.name == found)


def _notes(network: Network, problem: product.Product, gpu: Gpu, unnamed: bool, last: bool) -> Iterator[str]:
    layer = problem.original
    if unnamed and len(network.layers) > 1:
        yield f"{layer.name} is the largest product of {len(network.layers)} layers. Choose another with --layer."
    if last:
        yield "Tensors have their channels last in memory. --as-written keeps the order of the indices."
    elif layer.windows(layer.windowed) and product.channels_last(layer)["I"] != problem.views["I"].strides:
        yield "Convolutions are much faster with the channels innermost. Try --channels-last."
    if layer.epilogue and not problem.epilogue:
        yield f"The kernel leaves out the {', '.join(x.op for x in layer.epilogue)} after it. Add --epilogue layer."
    if any(layer.sparsity):
        yield f"The kernel is dense: it gains nothing from the densities {layer.sparsity}."
    if layer.repeats > 1:
        yield f"The kernel is one of the layer's {layer.repeats} steps in sequence."
    inputs = (network.tensors.get(operand.tensor) for operand in layer.inputs)
    if problem.number.is_integer and any(x and x.quantization and not x.quantization.signed for x in inputs):
        yield "The model has unsigned inputs and the kernel takes signed ones: subtract 128 and move the zero point."
    if not gpu.fitted:
        yield f"The timing of {gpu.name} is estimated, not fitted to measurements. On such a GPU, use --tune."
