"""Compiling an emitted CUDA kernel with NVRTC, and launching it on PyTorch's tensors."""

import ctypes
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from tilewright.errors import UserError, install_line
from tilewright.gpu.emit.addressing import ARGUMENTS
from tilewright.gpu.emit.cuda import Launch
from tilewright.gpu.extras import optional


class Binary(NamedTuple):
    ptx: str
    cubin: bytes


def compile_cuda(source: str, capability: int) -> Binary:
    """Needs no GPU and no driver."""
    nvrtc = optional("cuda.bindings.nvrtc", "nvrtc")
    options = [f"--gpu-architecture=sm_{capability}", "--std=c++17", f"--include-path={_headers()}"]
    program = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))

    def fetched(part: str) -> bytes:
        content = bytearray(_checked(getattr(nvrtc, f"nvrtcGet{part}Size")(program)))
        _checked(getattr(nvrtc, f"nvrtcGet{part}")(program, content))
        return bytes(content)

    try:
        (failed,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        if failed:
            raise RuntimeError(f"NVRTC cannot compile the kernel:\n{fetched('ProgramLog').decode()}")
        return Binary(fetched("PTX").decode().rstrip("\0"), fetched("CUBIN"))
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def launcher(binary: Binary, launch: Launch) -> Callable[..., None]:
    """A function that takes the tensors by name, as a Triton kernel's `launch` does."""
    driver, torch = optional("cuda.bindings.driver", "nvrtc"), optional("torch", "torch")
    torch.cuda.synchronize()  # makes PyTorch's context the current one
    function = _checked(driver.cuModuleGetFunction(_checked(driver.cuModuleLoadData(binary.cubin)), b"product"))
    limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    _checked(driver.cuFuncSetAttribute(function, limit, launch.shared_bytes))

    def start(**tensors: Any) -> None:
        pointers = tuple(tensors[name].data_ptr() for name in ARGUMENTS.values() if name in tensors)
        parameters = pointers, (ctypes.c_void_p,) * len(pointers)
        shape = launch.blocks, 1, 1, *launch.threads, launch.shared_bytes
        _checked(driver.cuLaunchKernel(function, *shape, torch.cuda.current_stream().cuda_stream, parameters, 0))

    return start


def _headers() -> Path:
    """WMMA's header needs the compiler's own beside it, which PyTorch's copy of the runtime lacks."""
    found = optional("cuda.pathfinder", "nvrtc").find_nvidia_header_directory("cudart")
    for folder in map(Path, filter(None, (found, "/usr/local/cuda/include"))):
        if (folder / "crt" / "mma.h").exists():
            return folder
    raise UserError(f"Compiling CUDA needs its headers, and mma.h is missing. {install_line('nvrtc')}")


def _checked(returned: tuple[Any, ...]) -> Any:
    status, *values = returned
    if status:
        raise RuntimeError(f"CUDA reports {status.name}.")
    return values[0] if values else None
