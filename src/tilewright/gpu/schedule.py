"""From a configuration to the steps that tensorize a product."""

import math
from dataclasses import dataclass

from tilewright.errors import DoesNotFit
from tilewright.gpu.device import BLOCKS, FRAGMENTS, SHARED, WARPS, Gpu
from tilewright.gpu.plan import Plan, Planner
from tilewright.gpu.product import BATCH, MAX_SIZE, Product
from tilewright.gpu.tensorize import Nest, bind, naive, stage, tensorize, tile
from tilewright.gpu.tiling import Box, Config, Emit, split_loop, tile_counts
from tilewright.mapping import Loop


@dataclass(frozen=True)
class Schedule:
    """A product's way from its own loops to a kernel. The back ends print the last of the `steps`."""

    product: Product
    gpu: Gpu
    emit: Emit
    plan: Plan
    steps: tuple[Nest, ...]

    @property
    def config(self) -> Config:
        return self.plan.config

    @property
    def nest(self) -> Nest:
        return self.steps[-1]

    @property
    def blocks(self) -> int:
        """How many are launched."""
        resident = self.gpu.sms * self.plan.occupancy
        return min(self.plan.tiles, resident) if self.plan.persistent else self.plan.tiles


def schedule(product: Product, gpu: Gpu, config: Config, emit: Emit = "triton", tensor_cores: bool = True) -> Schedule:
    """Tile, bind, stage and tensorize. Without `tensor_cores` the last step is left out."""
    plan = Planner(product, gpu, emit).plan(config)
    if plan is None:
        raise DoesNotFit(f"{gpu.name} cannot run {config} for this layer in {emit}. Take one from the ranking.")
    if max(plan.tiles, plan.steps) > MAX_SIZE:
        raise DoesNotFit(
            f"Layer {product.original.name}: a kernel counts its tiles and their steps up to {MAX_SIZE:,}, "
            f"and this one needs {max(plan.tiles, plan.steps):,}. Split the layer."
        )
    intrinsic = plan.tile.intrinsic
    levels = _levels(product, plan)
    under = dict(zip(levels, _running_lengths(list(levels.values())), strict=True))
    steps = [naive(product.layer, gpu.hardware(intrinsic, product.number))]
    steps.append(tile(steps[-1], [loop for loops in levels.values() for loop in loops]))
    steps.append(bind(steps[-1], BLOCKS, len(levels["blocks"])))
    steps.append(bind(steps[-1], WARPS, len(levels["warps"])))
    steps.append(stage(steps[-1], SHARED, dict.fromkeys("WI", under["tile"]), config.stages))
    in_fragments = dict.fromkeys("WI", under["fragments"]) if intrinsic.reads == FRAGMENTS else {}
    steps.append(stage(steps[-1], FRAGMENTS, in_fragments | {"O": under["steps"]}))
    if tensor_cores:
        steps.append(tensorize(steps[-1], intrinsic))
    return Schedule(product, gpu, emit, plan, tuple(steps))


def _levels(product: Product, plan: Plan) -> dict[str, list[Loop]]:
    """The loops of the tiled nest, level by level from the innermost."""
    shape, intrinsic = plan.tile, plan.tile.intrinsic
    down, across = (shape.columns, shape.rows) if shape.transposed else (shape.rows, shape.columns)
    width = max(n for n in intrinsic.n if shape.warp_columns % n == 0)
    rows = _peeled(down.box, intrinsic.m, shape.warp_rows // intrinsic.m)
    columns = _peeled(across.box, width, shape.warp_columns // width)
    depth = _peeled(plan.depth.box, intrinsic.k)
    along, parts = split_loop(product), plan.config.split_k
    steps = plan.depth.counts | {along: -(-plan.depth.counts[along] // parts)}
    grid = {along: parts} | tile_counts(product, BATCH, {}) | shape.rows.counts | shape.columns.counts
    return {
        "intrinsic": depth[0] + columns[0] + rows[0],
        "fragments": columns[1] + rows[1],
        "tile": depth[1],
        "steps": _loops(steps),
        "warps": columns[2] + rows[2],
        "blocks": _loops(grid),
    }


def _peeled(lengths: Box, *factors: int) -> list[list[Loop]]:
    """Take each factor in turn from the inner end of a box. What is left comes last."""
    left, peeled = dict(lengths), []
    for factor in factors:
        taken = dict.fromkeys(left, 1)
        for loop in reversed(left):
            taken[loop] = math.gcd(left[loop], factor // math.prod(taken.values()))
            left[loop] //= taken[loop]
        peeled.append(_loops(taken))
    return [*peeled, _loops(left)]


def _loops(sizes: dict[str, int]) -> list[Loop]:
    return [Loop(name, size) for name, size in reversed(sizes.items()) if size > 1]


def _running_lengths(levels: list[list[Loop]]) -> list[int]:
    return [sum(map(len, levels[: level + 1])) for level in range(len(levels))]
