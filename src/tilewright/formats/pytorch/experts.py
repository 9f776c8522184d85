"""A mixture of experts, as `transformers` writes it: a grouped product, or a product with gathered weights."""

from torch.fx import Node

from tilewright.errors import UserError
from tilewright.formats.pytorch.reading import Reading, name_of
from tilewright.workload import Opaque, View, operators
from tilewright.workload.experts import UNIFORM_ROUTING, expected_experts, routed
from tilewright.workload.vectors import Call


def grouped(r: Reading) -> None:
    """Rows that are sorted by expert, times each one's weights."""
    rows, weights = list(r.given.values())[:2]
    if r.exact or len(rows.dims) != 2 or len(weights.dims) != 3:
        raise UserError(
            f"{r.name} is a grouped product whose work depends on data. `map` takes one of rows by a stack of "
            "weights; to compute its values, load the model with experts_implementation='batched_mm'."
        )
    _experts(r, rows, weights, r.output)


def gathered(r: Reading) -> bool:
    """Whether a `bmm` multiplies each row by weights that were picked for it from a stack, and has been added so."""
    for side, node in enumerate(r.node.args[:2]):
        if r.exact or not isinstance(node, Node) or name_of(node.target) != "index":
            continue
        stack, indices = node.args
        assert isinstance(stack, Node) and isinstance(indices, list | tuple)
        weights, rows = r.graph.view(stack.name), list(r.given.values())[1 - side]
        if len(indices) == 1 and len(weights.dims) == 3 and r.graph.is_constant(weights) and rows.shape[2 - side] == 1:
            flat = (r.graph.reshaped(x, (x.shape[0], x.shape[1 + side])) for x in (rows, r.output))
            _experts(r, next(flat), weights if side else weights.transposed((0, 2, 1)), next(flat))
            r.graph.drop_if_unread(node.name)
            return True
    return False


def _experts(r: Reading, rows: View, weights: View, output: View) -> None:
    """Which experts the tokens pick changes no cost, so the first ones stand for them."""
    graph, (count, depth, filters), chosen = r.graph, weights.shape, min(_chosen(r.node), weights.shape[0])
    tokens = max(1, rows.shape[0] // chosen)
    ((used, each),) = routed(count, chosen, tokens, 1)
    graph.notes.append(UNIFORM_ROUTING.format(used=expected_experts(count, chosen, tokens), count=count))
    shapes = (used, each, depth), (used, each, filters)
    if is_even := used * each == rows.shape[0]:
        source, target = graph.reshaped(rows, shapes[0]), graph.reshaped(output, shapes[1])
    else:
        source, target = (graph.temporary(f"{r.name}/{x}", y) for x, y in zip(("in", "out"), shapes, strict=True))
        graph.opaque(f"{r.name}/Dispatch", "Dispatch", Opaque((rows,), (source,)))
    call = Call(r.name, "Experts", (source, graph.sliced(weights, 0, range(used))), target)
    operators.einsum(graph, call, "erc,eck->erk")
    if not is_even:
        graph.opaque(f"{r.name}/Combine", "Combine", Opaque((target,), (output,)))


def _chosen(node: Node) -> int:
    """The experts that each token picks: the k of the nearest `topk` before the product."""
    while node.op != "root":
        if name_of(node.target) == "topk" and isinstance(k := node.args[1], int):
            return k
        node = node.prev
    return 1
