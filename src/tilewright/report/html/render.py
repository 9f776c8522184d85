"""A `Page` as one file that needs no network."""

import base64
import gzip
import html
import json
from functools import cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup, escape

from tilewright.report.html.blocks import Page
from tilewright.report.tables import plain

_COMPRESSION = 4  # higher levels take half as long again and save 4%


def render(page: Page) -> str:
    """The text and the tables are plain HTML. Plotly, the figures and the panels are packed, and unpack on loading."""
    values: list[object] = []

    def keep(value: object) -> int:
        values.append(value)
        return len(values) - 1

    draw = _template("blocks.html").make_module({"keep": keep}).draw  # type: ignore[attr-defined]
    body = draw(page.blocks)
    shared = {id(panel.blocks): panel.blocks for panel in page.panels}
    places = {identity: keep(draw(blocks)) for identity, blocks in shared.items()}
    panels = [(plain(x.title), plain(x.subtitle), places[id(x.blocks)], draw(x.own)) for x in page.panels]
    content = json.dumps(
        {"values": values, "panels": panels, "first": page.opened}, allow_nan=False, separators=(",", ":")
    )
    return _template("page.html").render(
        page=page,
        body=body,
        content=_packed(content.encode()),
        library=_library() if values else "",
        style=_asset("page.css"),
        script=_asset("page.js"),
    )


def framed(page: str) -> str:
    """For a notebook. The frame keeps the page's styles and scripts away from the notebook's own."""
    return (
        '<div><iframe title="Tilewright report" sandbox="allow-scripts allow-downloads" '
        f'style="width: 100%; height: 720px; border: 0" srcdoc="{escape(page)}"></iframe></div>'
    )


@cache
def _template(name: str) -> Template:
    environment = Environment(
        loader=PackageLoader(__package__, "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "kind": lambda block: type(block).__name__,
        "plain": plain,
        "unescaped": html.unescape,
        "lines": lambda text: "\n".join(map(plain, text.split("\n"))),
    }
    return environment.get_template(name)


def _asset(name: str) -> Markup:
    return Markup((files(__package__) / "assets" / name).read_text(encoding="utf-8"))


@cache
def _library() -> Markup:
    return _packed((files("plotly") / "package_data" / "plotly.min.js").read_bytes())


def _packed(content: bytes) -> Markup:
    return Markup(base64.b64encode(gzip.compress(content, _COMPRESSION, mtime=0)).decode())
