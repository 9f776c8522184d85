"""PyTorch modules, against PyTorch's own count of their operations."""

import pickle

import numpy as np
import pytest
from onnx_graphs import macs, rows

from tilewright.errors import UserError
from tilewright.formats.workloads import load_network
from tilewright.workload import values

pytestmark = pytest.mark.extras


@pytest.fixture(scope="module")
def torch():
    import torch

    return torch


def module_of(torch, forward, **children):
    module = type("Sample", (torch.nn.Module,), {"forward": forward})()
    for name, child in children.items():
        setattr(module, name, child)
    return module.eval()


def counted(torch, module, inputs):
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    with (
        sdpa_kernel(SDPBackend.MATH),
        torch.backends.mkldnn.flags(enabled=False),
        FlopCounterMode(display=False) as counter,
    ):
        module(*inputs)
    return counter.get_total_flops() // 2


CASES = {
    "conv1d": lambda nn: (nn.Conv1d(4, 6, 5, stride=2, padding=3, groups=2), (2, 4, 19)),
    "same": lambda nn: (nn.Conv2d(3, 5, (1, 3), padding="same", dilation=2), (1, 3, 9, 8)),
    "conv3d": lambda nn: (nn.Conv3d(2, 4, 3, stride=(1, 2, 1)), (1, 2, 6, 7, 6)),
    "transposed": lambda nn: (nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2), (1, 4, 5, 5)),
    "linear": lambda nn: (nn.Linear(8, 5), (2, 3, 8)),
    "lstm": lambda nn: (nn.LSTM(6, 8, num_layers=2, bidirectional=True, batch_first=True), (2, 5, 6)),
    "projected": lambda nn: (nn.LSTM(6, 8, proj_size=3), (5, 2, 6)),
    "gru": lambda nn: (nn.GRU(6, 8, bias=False), (5, 2, 6)),
    "cell": lambda nn: (nn.GRUCell(6, 8), (2, 6)),
    "encoder": lambda nn: (nn.TransformerEncoderLayer(16, 4, 32, batch_first=True), (2, 5, 16)),
}


@pytest.mark.parametrize("case", CASES)
def test_modules_have_the_work_that_pytorch_counts(torch, case):
    module, shape = CASES[case](torch.nn)
    inputs = (torch.zeros(shape),)
    assert macs(load_network(module.eval(), example_inputs=inputs)) == counted(torch, module, inputs) > 0


@pytest.mark.parametrize("training", [False, True])
def test_a_residual_block_is_fused_and_named_after_its_modules(torch, training):
    def forward(self, x):
        out = self.norm(self.conv(x))
        out += x
        return self.head(torch.flatten(self.average(self.pool(self.relu(out))), 1)).softmax(-1)

    nn = torch.nn
    children = {"conv": nn.Conv2d(4, 4, 3, padding=1, bias=False), "norm": nn.BatchNorm2d(4), "relu": nn.ReLU(True)}
    children |= {"pool": nn.MaxPool2d(2), "average": nn.AdaptiveAvgPool2d(1), "head": nn.Linear(4, 3)}
    network = load_network((module_of(torch, forward, **children).train(training), torch.zeros(2, 4, 8, 8)))

    assert rows(network) == [
        "Conv+BatchNormalization",
        "Add+Relu",
        "MaxPool",
        "GlobalAveragePool+Scale",
        "Gemm+Bias",
        "Softmax",
    ]
    assert [layer.name for layer in network.layers] == ["conv", "add", "pool", "average", "head", "softmax"]


def test_functions_that_hide_products_are_opened(torch):
    def forward(self, a, b):
        with torch.no_grad():
            return torch.tensordot(a, b, dims=([1, 2], [0, 1])) + torch.einsum("ijk,jkl->il", a, b)

    inputs = {"a": torch.zeros(2, 3, 4), "b": torch.zeros(3, 4, 5)}
    assert macs(load_network(module_of(torch, forward), example_inputs=inputs)) == 2 * 120


def test_a_model_too_large_to_allocate_maps_from_the_meta_device(torch):
    with torch.device("meta"):
        assert macs(load_network((torch.nn.Linear(2**20, 2**20), torch.zeros(1, 2**20)))) == 2**40


def test_mistakes_are_explained(torch):
    with pytest.raises(UserError, match="needs example inputs"):
        load_network(torch.nn.Linear(3, 4))
    with pytest.raises(UserError, match=r"torch\.export cannot follow Linear"):
        load_network((torch.nn.Linear(3, 4), torch.zeros(2, 5)))
    with pytest.raises(UserError, match="multiply-accumulates that Tilewright cannot count"):
        load_network((module_of(torch, lambda self, x: torch.linalg.inv(x) + 1), torch.eye(3)))


def test_a_product_of_constants_is_free_and_one_of_noise_is_not(torch):
    def forward(self, x):
        return x @ (self.w + self.a @ self.b) + torch.randn(3, 8) @ self.w

    shapes = {"w": (8, 5), "a": (8, 2), "b": (2, 5)}
    module = module_of(torch, forward, **{x: torch.nn.Parameter(torch.zeros(shape)) for x, shape in shapes.items()})
    assert macs(load_network((module, torch.zeros(3, 8)))) == 2 * 3 * 8 * 5


def checked(torch, module, inputs, exact=False):
    """The module's network, once its first output has been compared."""
    network = load_network((module, inputs), exact=exact)
    feed = {name: x.numpy() for name, x in zip(network.input_views, inputs, strict=True)}
    with torch.no_grad():
        expected = module(*inputs)
    expected = expected if isinstance(expected, torch.Tensor) else expected[0]
    np.testing.assert_allclose(next(iter(values.run(network, feed).values())), expected.numpy(), atol=1e-4, rtol=1e-4)
    assert not network.not_modelled and pickle.loads(pickle.dumps(network)) == network
    return network


@pytest.mark.parametrize("case", CASES)
def test_modules_keep_their_values(torch, case):
    module, shape = CASES[case](torch.nn)
    checked(torch, module.eval(), (torch.randn(shape),), exact=True)


def test_vector_operators_and_views_keep_their_values(torch):
    nn, functional = torch.nn, torch.nn.functional

    def forward(self, x):
        x = self.chain(x)
        parts = [functional.pixel_shuffle(x, 2)[:, :, ::2, 1::2], x.flip(2).permute(0, 1, 3, 2).chunk(2, 1)[1]]
        y = torch.cat([*parts, x.mean(1, keepdim=True).repeat(1, 2, 1, 1), x.amin(1)[:, None]], 1).clone()
        y[:, 0] = y[:, 1].clamp(min=0.1).rsqrt()
        return torch.stack([functional.log_softmax(y, 1), y.masked_fill(y > 0.2, -1.0) / 3]).cumsum(2)

    activations = (nn.ELU(0.7), nn.Hardswish(), nn.PReLU(8), nn.GELU("tanh"), nn.Mish(), nn.Softplus(2), nn.ReLU6())
    chain = nn.Sequential(
        nn.Conv2d(3, 8, 1), nn.BatchNorm2d(8), *activations, nn.GroupNorm(2, 8), nn.Upsample(scale_factor=2)
    )
    chain += nn.Sequential(nn.ZeroPad2d((1, 0, 0, 1)), nn.AvgPool2d(3, 2, 1, count_include_pad=False), nn.RMSNorm(6))
    network = checked(torch, module_of(torch, forward, chain=chain), (torch.randn(2, 3, 5, 5),))
    assert {layer.op for layer in network.layers if layer.opaque} <= {"Flip", "Cumsum", "SelectScatter", "Copy"}


def test_a_u_net_writes_its_skip_connections_in_place(torch):
    def forward(self, x):
        skip = self.down(x).relu()
        return self.out(torch.cat([skip, self.up(self.middle(torch.max_pool2d(skip, 2)).relu())], 1))

    nn = torch.nn
    children = {"down": nn.Conv2d(1, 4, 3, padding=1), "middle": nn.Conv2d(4, 8, 3, padding=1)}
    children |= {"up": nn.ConvTranspose2d(8, 4, 2, 2), "out": nn.Conv2d(8, 2, 1)}
    network = checked(torch, module_of(torch, forward, **children), (torch.randn(2, 1, 8, 8),))
    assert [layer.op for layer in network.layers] == ["Conv", "MaxPool", "Conv", "ConvTranspose", "Conv"]


SMALL = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 40, "vocab_size": 50}
WHISPER = {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in (("layers", 1), ("attention_heads", 4))}


@pytest.mark.parametrize("family", ["Bert", "ViT", "Llama", "GPT2", "Whisper"])
def test_transformers_are_read_whole_with_attention_as_three_layers(torch, family):
    import transformers

    ids, options = torch.randint(0, 50, (2, 7)), SMALL | {"num_key_value_heads": 2, "image_size": 32}
    if family == "Whisper":
        options = WHISPER | {"d_model": 32, "max_source_positions": 10, "num_mel_bins": 8}
    module = getattr(transformers, f"{family}Model")(getattr(transformers, f"{family}Config")(**options)).eval()
    if family == "Whisper":
        module = module_of(torch, lambda self, x, ids: self.inner(x, None, ids, use_cache=False)[0], inner=module)
    inputs = {"ViT": (torch.randn(2, 3, 32, 32),), "Whisper": (torch.randn(2, 8, 20), ids)}.get(family, (ids,))

    layers = checked(torch, module, inputs).layers

    places = [place for place, layer in enumerate(layers) if layer.logits]
    assert all(layers[place - 1].is_product and layers[place + 1].is_product for place in places)
    masked = {"Bert": [False], "ViT": [False], "Whisper": [False, True, False]}.get(family, [True])
    assert [bool(layers[place].mask) for place in places] == masked
    assert sum(bool(layer.opaque) for layer in layers) == (family != "ViT")  # the embedding


def test_a_step_with_a_cache_reads_each_key_head_once_and_appends_in_place(torch):
    import transformers

    module = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SMALL, num_key_value_heads=2)).eval()
    cache = module(ids := torch.randint(0, 50, (2, 7))).past_key_values
    network = load_network((module, {"input_ids": ids[:, :1], "past_key_values": cache}))
    scores = next(layer for layer in network.layers if layer.name.endswith("scores"))
    assert scores.elements("W") == 2 * 2 * 8 * 8 and network.tensors[scores.operands["W"].tensor].role == "cache"
    assert "Concat" not in rows(network) and cache.get_seq_length() == 7
