"""Every tensor descriptor in an emitted kernel, read from its source, against the tensor that it describes."""

import ast
import random
from collections import Counter

from gpu.cases import CASES, LINEAR, einsum, random_product

from tilewright.gpu.catalog import load_gpu
from tilewright.gpu.emit import source_of
from tilewright.gpu.emit.addressing import ARGUMENTS
from tilewright.gpu.ranking import rank
from tilewright.gpu.schedule import schedule

H100 = load_gpu("h100")
VECTOR_BYTES = 16  # strides are multiples of it, and a store writes whole ones


def descriptors(source):
    """The tensor's name, and the extents, strides and box."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "TensorDescriptor":
            yield ast.unparse(node.args[0]).split("[")[0], *map(ast.literal_eval, node.args[1:])


def test_no_descriptor_reaches_outside_its_tensor():
    rng, seen = random.Random(0), Counter()
    rows = [
        einsum(LINEAR, dtype, m=m, k=k, c=768) for dtype in ("fp16", "int8") for m in (1, 5) for k in (50257, 1002, 64)
    ]
    for product in (*rows, *CASES.values(), *(random_product(rng) for _ in range(60))):
        names = {text: name for name, text in ARGUMENTS.items()}
        configs = [x.config for x in rank(product, H100) if x.config.loads == "tma"]
        for config in configs[:1] + configs[-1:]:
            for tensor, extents, strides, box in descriptors(source_of(schedule(product, H100, config))):
                view, size = product.views[names[tensor]], product.bytes_of(names[tensor])
                assert strides[-1] == 1 and all(stride * size % VECTOR_BYTES == 0 for stride in strides[:-1])
                assert box[-1] * size % VECTOR_BYTES == 0
                assert sum((extent - 1) * stride for extent, stride in zip(extents, strides, strict=True)) < view.span
                assert tensor != "out" or extents[-1] * size % VECTOR_BYTES == 0, product.original.sizes
                seen[tensor] += 1
    assert min(seen[name] for name in ("x", "w", "out", "residual")) >= 3, seen
