"""The sizes that a user binds to a workload's names."""

from collections.abc import Collection, Mapping

from tilewright.errors import UserError
from tilewright.workload.layer import MAX_LOOP_SIZE

_ALIASES = {"batch_size": "batch", "sequence_length": "sequence", "seq_len": "sequence", "seq": "sequence"}


def usual_names(sizes: Mapping[str, int]) -> dict[str, int]:
    """The sizes of a built-in or a language model, which may go by the names that exported models have."""
    return {_ALIASES.get(name, name): size for name, size in sizes.items()}


def check_sizes(sizes: Mapping[str, int], known: Collection[str], workload: str) -> None:
    """Refuse a size that is out of range, or that the workload lacks: passing over it would give a wrong count."""
    for name, size in sizes.items():
        if name not in known:
            fix = f"Its sizes are {', '.join(known)}." if known else "Its sizes are all fixed, so leave out --size."
            raise UserError(f"{workload} has no size called {name}. {fix}")
        if not 1 <= size <= MAX_LOOP_SIZE:
            raise UserError(f"The size {name} is {size:,}. Give a whole number from 1 to {MAX_LOOP_SIZE:,}.")
