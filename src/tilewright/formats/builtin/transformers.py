"""Transformers. Each function adds its layers and returns the output."""

from tilewright.formats.builtin.convolutional import CLASSES
from tilewright.formats.builtin.sketch import Sketch
from tilewright.workload.attention import Band

BASE_WIDTH, BASE_HEADS, BASE_DEPTH, BERT_VOCABULARY = 768, 12, 12, 30522
LLAMA_WIDTH, LLAMA_HEADS, LLAMA_KEY_HEADS, LLAMA_DEPTH = 4096, 32, 8, 32
LLAMA_HIDDEN, LLAMA_VOCABULARY, LLAMA_BASE = 14336, 128256, 500_000.0


def bert_base(net: Sketch, batch: int, sequence: int) -> str:
    """The encoder, without a head."""
    x = net.embed("embeddings", net.input("tokens", (batch, sequence), "int64"), BERT_VOCABULARY, BASE_WIDTH)
    x = net.combine("positions", x, net.weight("positions.weight", sequence, BASE_WIDTH))
    x = net.layer_norm("embeddings.norm", x)
    for number in range(BASE_DEPTH):
        name = f"layer{number}"
        x = net.layer_norm(f"{name}.norm1", net.combine(f"{name}.add1", _self_attention(net, name, x), x))
        x = net.layer_norm(f"{name}.norm2", net.combine(f"{name}.add2", _feed_forward(net, name, x), x))
    return x


def vit_b16(net: Sketch, batch: int) -> str:
    x = net.conv("patches", net.input("image", (batch, 3, 224, 224)), BASE_WIDTH, 16, 16, padding=0, activation=None)
    patches = net.viewed(x, net.reshaped(net.view(x), (batch, BASE_WIDTH, 14 * 14)).transposed((0, 2, 1)))
    first = net.weight("class_token.weight", 1, BASE_WIDTH)
    first = net.viewed(first, net.view(first).broadcast((batch, 1, BASE_WIDTH)))
    x = net.concatenate("class_token", (first, patches), 1)
    x = net.combine("positions", x, net.weight("positions.weight", *net.shape(x)[1:]))
    for number in range(BASE_DEPTH):
        name = f"layer{number}"
        x = net.combine(f"{name}.add1", _self_attention(net, name, net.layer_norm(f"{name}.norm1", x)), x)
        x = net.combine(f"{name}.add2", _feed_forward(net, name, net.layer_norm(f"{name}.norm2", x)), x)
    return net.dense("head", net.layer_norm("norm", net.token(x, 0)), CLASSES)


def llama_prefill(net: Sketch, batch: int, sequence: int) -> str:
    """Read a prompt, and predict one token."""
    return llama(net, batch, new=sequence, total=sequence)


def llama_decode(net: Sketch, batch: int, sequence: int) -> str:
    """Predict one more token. `sequence` counts the cached tokens and the new one."""
    return llama(net, batch, new=1, total=sequence)


def _self_attention(net: Sketch, name: str, x: str) -> str:
    parts = [net.heads(net.dense(f"{name}.{part}", x, BASE_WIDTH), BASE_HEADS) for part in ("query", "key", "value")]
    return net.dense(f"{name}.output", net.attend(f"{name}.attention", parts[0], parts[1], parts[2]), BASE_WIDTH)


def _feed_forward(net: Sketch, name: str, x: str) -> str:
    return net.dense(f"{name}.down", net.dense(f"{name}.up", x, 4 * BASE_WIDTH, "Gelu"), BASE_WIDTH)


def llama(net: Sketch, batch: int, new: int, total: int, depth: int = LLAMA_DEPTH) -> str:
    x = net.embed("embeddings", net.input("tokens", (batch, new), "int64"), LLAMA_VOCABULARY, LLAMA_WIDTH)
    for number in range(depth):
        name = f"layer{number}"
        x = net.combine(f"{name}.add1", _cached_attention(net, name, net.rms_norm(f"{name}.norm1", x), total), x)
        normed = net.rms_norm(f"{name}.norm2", x)
        gate = net.dense(f"{name}.gate", normed, LLAMA_HIDDEN, "Swish", bias=False)
        hidden = net.combine(f"{name}.mul", gate, net.dense(f"{name}.up", normed, LLAMA_HIDDEN, bias=False), "mul")
        x = net.combine(f"{name}.add2", net.dense(f"{name}.down", hidden, LLAMA_WIDTH, bias=False), x)
    return net.dense("head", net.rms_norm("norm", net.token(x, new - 1)), LLAMA_VOCABULARY, bias=False)


def _cached_attention(net: Sketch, name: str, x: str, total: int) -> str:
    first = total - net.shape(x)[1]

    def projected(part: str, heads: int) -> str:
        return net.heads(net.dense(f"{name}.{part}", x, heads * LLAMA_WIDTH // LLAMA_HEADS, bias=False), heads)

    queries = net.rotate(f"{name}.query_rotary", projected("query", LLAMA_HEADS), first, LLAMA_BASE)
    keys = net.rotate(f"{name}.key_rotary", projected("key", LLAMA_KEY_HEADS), first, LLAMA_BASE)
    keys = net.cache(f"{name}.key_cache", keys, total)
    values = net.cache(f"{name}.value_cache", projected("value", LLAMA_KEY_HEADS), total)
    context = net.attend(f"{name}.attention", queries, keys, values, Band(first))
    return net.dense(f"{name}.output", context, LLAMA_WIDTH, bias=False)
