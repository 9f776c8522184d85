"""ONNX's operators by what they cost. A standard operator that is in no table is listed as not modelled."""

import re
from typing import Literal

from onnx import TensorProto

from tilewright.workload import Quantization

# Each element keeps its place and, but for its type, its value.
ALIASES = {"Identity", "Dropout", "Cast", "CastLike", "DequantizeLinear"}
RESHAPES = {"Reshape", "Flatten", "Squeeze", "Unsqueeze"}
# These reorder or select elements. Their readers can do that as they read, but a real chip may pay, so they are listed.
REARRANGEMENTS = {"Transpose", "Slice", "Split", "Expand", "DepthToSpace", "SpaceToDepth"}
# These give other values in each run, whatever they read.
RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}

ACTIVATIONS = {
    *("Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "BitwiseNot", "Ceil", "Celu", "Clip", "Cos", "Cosh"),
    *("Elu", "Erf", "Exp", "Floor", "Gelu", "HardSigmoid", "HardSwish", "IsInf", "IsNaN", "LeakyRelu", "Log", "Mish"),
    *("Neg", "Not", "Reciprocal", "Relu", "Round", "Selu", "Shrink", "Sigmoid", "Sign", "Sin", "Sinh", "Softplus"),
    *("Softsign", "Sqrt", "Swish", "Tan", "Tanh", "ThresholdedRelu"),
}
SUMS = {"Add", "Sub", "Sum", "Mean"}
ELEMENTWISE = {
    *SUMS,
    *("And", "BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Div", "Equal", "Greater", "GreaterOrEqual", "Less"),
    *("LessOrEqual", "Max", "Min", "Mod", "Mul", "Or", "Pow", "PRelu", "Where", "Xor"),
}
POOLS: dict[str, Literal["sum", "max"]] = {"MaxPool": "max", "AveragePool": "sum", "LpPool": "sum"}
REDUCTIONS: dict[str, Literal["sum", "max"]] = {
    **dict.fromkeys(("GlobalMaxPool", "ReduceMax", "ReduceMin"), "max"),
    **dict.fromkeys(("GlobalAveragePool", "GlobalLpPool", "ReduceL1", "ReduceL2", "ReduceLogSum"), "sum"),
    **dict.fromkeys(("ReduceLogSumExp", "ReduceMean", "ReduceProd", "ReduceSum", "ReduceSumSquare"), "sum"),
}

# The names of operators that multiply and accumulate, in any domain.
MULTIPLYING = re.compile(
    r"conv(?!ert)|matmul|gemm|einsum|attention|lstm|gru|rnn|moe|dense|svm|^linear|^fc$|fullyconnected|innerproduct"
    r"|^det$|^inverse$|dft|fft|^stft$|^affinegrid$|^cdist$",
    re.IGNORECASE,
)

_NARROW_TYPE = re.compile(r"U?INT(2|4|8|16)|FLOAT(\d)E\w+")
QUANTIZATIONS = {
    number: Quantization(int(match[1] or match[2]), signed=not name.startswith("U"))
    for name, number in TensorProto.DataType.items()
    if (match := _NARROW_TYPE.fullmatch(name))
}
