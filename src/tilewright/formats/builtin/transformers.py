"""Transformers. Each function adds its layers and returns the output."""

from tilewright.formats.builtin.convolutional import CLASSES
from tilewright.formats.builtin.sketch import Sketch

BASE_WIDTH, BASE_HEADS, BASE_DEPTH, BERT_VOCABULARY = 768, 12, 12, 30522
LLAMA_8B = {
    "model_type": "llama",
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}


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


def _self_attention(net: Sketch, name: str, x: str) -> str:
    parts = [net.heads(net.dense(f"{name}.{part}", x, BASE_WIDTH), BASE_HEADS) for part in ("query", "key", "value")]
    return net.dense(f"{name}.output", net.attend(f"{name}.attention", parts[0], parts[1], parts[2]), BASE_WIDTH)


def _feed_forward(net: Sketch, name: str, x: str) -> str:
    return net.dense(f"{name}.down", net.dense(f"{name}.up", x, 4 * BASE_WIDTH, "Gelu"), BASE_WIDTH)
