"""The `torch.compile` back end: `torch.compile(model, backend="tilewright")`.

Products and convolutions go to our kernels with their epilogues fused, and Inductor compiles the rest.
"""

from pathlib import Path
from typing import Any

from tilewright.gpu.extras import optional

optional("torch", "triton")
_triton = optional("triton", "triton")

from torch._inductor import list_mode_options  # noqa: E402
from torch._inductor.compile_fx import compile_fx  # noqa: E402
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files  # noqa: E402

from tilewright.gpu.torch_backend.rewrite import rewrite  # noqa: E402


class _Rewrite(CustomGraphPass):  # type: ignore[misc]
    def __call__(self, graph: Any) -> None:
        rewrite(graph)

    def uuid(self) -> object:
        """What Inductor's cache knows the pass by. Under Triton's interpreter it also takes tensors on the CPU."""
        files = tuple(map(str, sorted(Path(__file__).parent.glob("*.py"))))
        return get_hash_for_files(files, extra=str(_triton.knobs.runtime.interpret))


def backend(graph: Any, inputs: list[Any], mode: str | None = None, options: dict[str, object] | None = None) -> Any:
    """`mode` and `options` are Inductor's."""
    settings = list_mode_options(mode or "default") | (options or {}) | {"post_grad_custom_pre_pass": _Rewrite()}
    return compile_fx(graph, inputs, config_patches=settings)
