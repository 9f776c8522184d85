"""Filling in a kernel's template. Names that users chose reach the source only inside comments."""

import re
import textwrap
from collections.abc import Sequence
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from tilewright.gpu.device import Gpu, NumberType
from tilewright.gpu.emit.addressing import ARGUMENTS
from tilewright.gpu.emit.formulas import statements
from tilewright.gpu.schedule import Schedule


def render(template: str, schedule: Schedule, comments: Sequence[str], **values: object) -> str:
    product = schedule.product
    title = f"{product.original.name}: {product.original}"
    return filled(
        template,
        header=header(title, schedule.gpu, product.number, comments, schedule.nest.lines()),
        schedule=schedule,
        formula=lambda value, **texts: "\n".join(
            statements(value, "stepped", lambda x: texts[str(x)], schedule.emit == "cuda")
        ),
        product=product,
        number=product.number,
        config=schedule.config,
        gpu=schedule.gpu,
        arguments={text: product.views[name] for name, text in ARGUMENTS.items() if name in product.views},
        **values,
    )


def filled(template: str, **values: object) -> str:
    return _environment().get_template(f"{template}.jinja").render(**values)


def header(title: str, gpu: Gpu, number: NumberType, comments: Sequence[str], nest: Sequence[str]) -> list[str]:
    """The lines of the comment at the top of a file."""
    paragraphs = (title, f"Written by Tilewright for the {gpu.name}, in {number.name}.", *comments)
    lines = [line for text in paragraphs for line in textwrap.wrap(_as_comment(text), 114, subsequent_indent="  ")]
    return [*lines, "", *map(_as_comment, nest)]


def _as_comment(text: str) -> str:
    """One line of ASCII that cannot end its comment, continue it, or pass for Python's `coding:` line."""
    text = text.replace("×", "x").replace("µ", "u")
    spelled = "".join(char if char.isascii() and char.isprintable() else f"<U+{ord(char):04X}>" for char in text)
    return re.sub(r"(\?(?=\?)|coding(?=[:=]))", r"\1 ", spelled.replace("\\", "<U+005C>"))


@cache
def _environment() -> Environment:
    return Environment(
        loader=PackageLoader("tilewright.gpu.emit"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
