"""ONNX's operators and element types, by kind."""

import re

from onnx import TensorProto, helper

from tilewright.workload import Quantization

RESHAPES = {"Reshape", "Flatten", "Squeeze", "Unsqueeze"}
# These give other values in each run, whatever they read.
RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
# These read no more of their first input than they write.
GATHERS = {"Gather", "GatherElements", "GatherND", "GatherBlockQuantized", "Slice", "Compress"}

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
REALS = {TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE}


def dtype_of(kind: int) -> str:
    """The graph's name for an element type. Integers of less than a byte are held in one."""
    if kind in REALS or not kind:
        return ""
    name = str(helper.tensor_dtype_to_np_dtype(kind).name)
    return f"{name[:-1]}8" if re.fullmatch(r"u?int[24]", name) else name
