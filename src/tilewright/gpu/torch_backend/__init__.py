"""The `torch.compile` back end: `torch.compile(model, backend="tilewright")`.

Products and convolutions go to our kernels with their epilogues fused, and Inductor compiles the rest.
"""

from pathlib import Path
from typing import Any

from tilewright.gpu.extras import optional

optional("torch", "triton")
_triton = optional("triton", "triton")

from torch._inductor import config, list_mode_options  # noqa: E402
from torch._inductor.compile_fx import compile_fx  # noqa: E402
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files  # noqa: E402

from tilewright.gpu.torch_backend.rewrite import rewrite, rewrite_attention  # noqa: E402

_HOOK = "post_grad_custom_pre_pass"
# A kind of kernel is used unasked only once it has been measured faster than PyTorch's, which attention has not.
_ATTENTION = "tilewright.attention"


class _Rewrite(CustomGraphPass):  # type: ignore[misc]
    """Takes the hook over from the user's own passes, and so runs them first."""

    def __init__(self, theirs: Any = None, attention: bool = False) -> None:
        self._attention = attention
        self._theirs = [theirs] if callable(theirs) else list(theirs or ())

    def __call__(self, graph: Any) -> None:
        for each in (*self._theirs, *[rewrite_attention] * self._attention, rewrite):
            each(graph)

    def uuid(self) -> object:
        """What Inductor's cache knows the pass by. Under Triton's interpreter it also takes tensors on the CPU."""
        if self._theirs:
            return None  # no caching, since a plain function has no such name
        files = tuple(map(str, sorted(Path(__file__).parent.glob("*.py"))))
        return get_hash_for_files(files, extra=str((_triton.knobs.runtime.interpret, self._attention)))


def backend(graph: Any, inputs: list[Any], mode: str | None = None, options: dict[str, object] | None = None) -> Any:
    """`mode` and `options` are Inductor's, but for `"tilewright.attention": True`, which turns our attention on."""
    settings = list_mode_options(mode or "default") | (options or {})
    settings[_HOOK] = _Rewrite(settings.get(_HOOK, getattr(config, _HOOK)), bool(settings.pop(_ATTENTION, False)))
    return compile_fx(graph, inputs, config_patches=settings)
