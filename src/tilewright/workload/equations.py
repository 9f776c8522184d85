"""NumPy's einsum equations, such as `...mc,...ck->...mk`, as a label for each dimension."""

from collections.abc import Hashable, Sequence

Labels = list[Hashable]


def matmul_equation(ranks: Sequence[int], transposed: Sequence[object]) -> str:
    """NumPy's matmul, of operands whose last two dimensions may be swapped."""
    terms = [
        "c" if rank == 1 else "..." + (letters[::-1] if swap else letters)
        for rank, letters, swap in zip(ranks, ("mc", "ck"), transposed, strict=True)
    ]
    return f"{','.join(terms)}->...{''.join(x for x in 'mk' if x in ''.join(terms))}"


def labels_of(equation: str, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
    """The labels of each input, and of the result. Those under the dots line up from the right, and count from -1."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    terms = [
        _spelt_out(text, rank - len(text.replace("...", "")))
        for text, rank in zip(inputs.split(","), ranks, strict=False)
    ]
    once = "".join(sorted(letter for letter in inputs if letter.isalpha() and inputs.count(letter) == 1))
    under_dots = len({label for term in terms for label in term if isinstance(label, int)})
    return terms, _spelt_out(output if arrow else f"...{once}", under_dots)


def _spelt_out(text: str, under_dots: int) -> Labels:
    before, dots, after = text.partition("...")
    return [*before, *range(-under_dots if dots else 0, 0), *after]
