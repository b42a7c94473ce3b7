"""Rendering of matplotlib figures as SVG, with labels kept as text elements."""

import io
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bbo_env.protocols.report.parts.formatting import to_single_line

_WIDTH_INCHES = 4.6  # keeps labels legible when the figure is scaled to a phone's viewport

TEXT_COLOR = "#1c1e21"  # `SvgFigure.inline_svg` replaces it with the page's text colour
COLORS = ["#2f7ed8", "#e8710a", "#1e9e62", "#d6455d", "#9467d0"]
COLORS += ["#a9773f", "#db6bb8", "#8a8f98", "#a3a21a", "#14aabb"]
_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "legend.frameon": False,
    "legend.fontsize": 9,
    **dict.fromkeys(
        ["text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"], TEXT_COLOR
    ),
}


@dataclass(frozen=True)
class SvgFigure:
    """A rendered figure. `svg` is a standalone document, and `name` is part of its exported file name."""

    name: str
    caption: str
    svg: str

    @property
    def inline_svg(self) -> str:
        """The `<svg>` element, using the page's light or dark text colour. matplotlib escapes all labels."""
        element = self.svg[self.svg.index("<svg") :]
        return re.sub(rf"(fill|stroke): {TEXT_COLOR}", r"\1: currentColor", element)


def render_svg(salt: str, height: float, draw: Callable[[Axes], None]) -> str:
    """Render a figure with one set of axes as an SVG document.

    Args:
        salt: Hash salt that makes the element ids deterministic. Must be unique within a page.
        height: Figure height in inches.
        draw: Callback that plots on the axes.
    """
    buffer = io.StringIO()
    style: Any = {**_STYLE, "svg.hashsalt": salt}
    with matplotlib.style.context(style, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser renders text with its own fonts
        figure = Figure(figsize=(_WIDTH_INCHES, height))
        draw(figure.add_subplot())
        metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(buffer, format="svg", transparent=True, bbox_inches="tight", metadata=metadata)
    return buffer.getvalue()


def shorten_label(text: str, max_length: int = 44) -> str:
    """Return `text` on one line, with its middle replaced by an ellipsis if it exceeds `max_length`."""
    text = to_single_line(text)
    return text if len(text) <= max_length else f"{text[: max_length // 2]}…{text[1 - max_length // 2 :]}"
