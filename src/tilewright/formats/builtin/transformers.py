"""Transformers. Each function adds its layers and returns the output."""

from tilewright.formats.builtin.convolutional import CLASSES
from tilewright.formats.builtin.sketch import Sketch
from tilewright.workload.operators import Heads

BASE_WIDTH, BASE_HEADS, BASE_DEPTH = 768, 12, 12
LLAMA_WIDTH, LLAMA_HEADS, LLAMA_KEY_HEADS, LLAMA_DEPTH = 4096, 32, 8, 32
LLAMA_HIDDEN, LLAMA_VOCABULARY = 14336, 128256


def bert_base(net: Sketch, batch: int, sequence: int) -> str:
    """The encoder, without a head."""
    tokens = net.declare("tokens", (batch, sequence))
    x = net.unpriced("embeddings", "Gather", tokens, shape=(batch, sequence, BASE_WIDTH))
    x = net.unpriced("embeddings.norm", "LayerNormalization", x)
    for number in range(BASE_DEPTH):
        name = f"layer{number}"
        x = net.combine(f"{name}.add1", _self_attention(net, name, x), x)
        x = net.unpriced(f"{name}.norm1", "LayerNormalization", x)
        x = net.combine(f"{name}.add2", _feed_forward(net, name, x), x)
        x = net.unpriced(f"{name}.norm2", "LayerNormalization", x)
    return x


def vit_b16(net: Sketch, batch: int) -> str:
    patches = net.conv(
        "patches", net.declare("image", (batch, 3, 224, 224)), BASE_WIDTH, 16, 16, padding=0, activation=None
    )
    tokens = 14 * 14 + 1
    x = net.unpriced("class_token", "Concat", patches, shape=(batch, tokens, BASE_WIDTH))
    x = net.combine("positions", x, net.declare("positions.weight", (tokens, BASE_WIDTH), constant=True))
    for number in range(BASE_DEPTH):
        name = f"layer{number}"
        attended = _self_attention(net, name, net.unpriced(f"{name}.norm1", "LayerNormalization", x))
        x = net.combine(f"{name}.add1", attended, x)
        fed = _feed_forward(net, name, net.unpriced(f"{name}.norm2", "LayerNormalization", x))
        x = net.combine(f"{name}.add2", fed, x)
    x = net.unpriced("norm", "LayerNormalization", x)
    return net.dense("head", net.reshape(x, batch, BASE_WIDTH), CLASSES)


def llama_prefill(net: Sketch, batch: int, sequence: int) -> str:
    """Read a prompt, and predict one token."""
    return _llama(net, batch, new=sequence, total=sequence)


def llama_decode(net: Sketch, batch: int, sequence: int) -> str:
    """Predict one more token. `sequence` counts the cached tokens and the new one."""
    return _llama(net, batch, new=1, total=sequence)


def _self_attention(net: Sketch, name: str, x: str) -> str:
    batch, tokens, width = net.shape(x)
    queries, keys, values = (net.dense(f"{name}.{part}", x, width) for part in ("query", "key", "value"))
    sizes = Heads(batch, BASE_HEADS, BASE_HEADS, tokens, tokens, width // BASE_HEADS, width // BASE_HEADS)
    return net.dense(f"{name}.output", net.attend(f"{name}.attention", queries, keys, values, sizes), width)


def _feed_forward(net: Sketch, name: str, x: str) -> str:
    return net.dense(f"{name}.down", net.dense(f"{name}.up", x, 4 * BASE_WIDTH, "Gelu"), BASE_WIDTH)


def _llama(net: Sketch, batch: int, new: int, total: int) -> str:
    x = net.unpriced("embeddings", "Gather", net.declare("tokens", (batch, new)), shape=(batch, new, LLAMA_WIDTH))
    for number in range(LLAMA_DEPTH):
        name = f"layer{number}"
        attended = _cached_attention(net, name, net.unpriced(f"{name}.norm1", "RMSNormalization", x), total)
        x = net.combine(f"{name}.add1", attended, x)
        normed = net.unpriced(f"{name}.norm2", "RMSNormalization", x)
        gate = net.dense(f"{name}.gate", normed, LLAMA_HIDDEN, "Swish", bias=False)
        hidden = net.combine(f"{name}.mul", gate, net.dense(f"{name}.up", normed, LLAMA_HIDDEN, bias=False), "mul")
        x = net.combine(f"{name}.add2", net.dense(f"{name}.down", hidden, LLAMA_WIDTH, bias=False), x)
    last = net.reshape(net.unpriced("norm", "RMSNormalization", x), batch, LLAMA_WIDTH)
    return net.dense("head", last, LLAMA_VOCABULARY, bias=False)


def _cached_attention(net: Sketch, name: str, x: str, total: int) -> str:
    batch, new, _ = net.shape(x)
    head = LLAMA_WIDTH // LLAMA_HEADS
    shared = LLAMA_KEY_HEADS * head
    queries = net.activate(net.dense(f"{name}.query", x, LLAMA_WIDTH, bias=False), "RotaryEmbedding", new * head)
    keys = net.activate(net.dense(f"{name}.key", x, shared, bias=False), "RotaryEmbedding", new * head)
    values = net.dense(f"{name}.value", x, shared, bias=False)
    # The cache outlives the pass, so keys and values go out to it and come back from it.
    keys = net.unpriced(f"{name}.key_cache", "Concat", keys, shape=(batch, total, shared))
    values = net.unpriced(f"{name}.value_cache", "Concat", values, shape=(batch, total, shared))
    sizes = Heads(batch, LLAMA_HEADS, LLAMA_KEY_HEADS, new, total, head, head)
    context = net.attend(f"{name}.attention", queries, keys, values, sizes)
    return net.dense(f"{name}.output", context, LLAMA_WIDTH, bias=False)
