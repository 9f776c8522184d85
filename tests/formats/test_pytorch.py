"""PyTorch modules, against PyTorch's own count of their operations."""

import pytest
from onnx_graphs import macs, rows

from tilewright.errors import UserError
from tilewright.formats.workloads import load_network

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
