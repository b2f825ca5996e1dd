"""A figure laid out in inches, and its forms as files.

Matplotlib's automatic layouts draw a figure once more to measure it, and each Axes costs as much as
dozens of labels. So sizes are worked out beforehand, and only plots with scales get an Axes.
"""

import io
import math
import re
import textwrap
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import matplotlib.style
import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.colors import Colormap
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator, NullLocator
from numpy.typing import ArrayLike

from bench.report.font import families

WIDTH = 9.0
LINE = 0.16
"""The height of a line of text."""

INK, GREY = "#22272e", "#737a84"

POINTS = 8.5
_COLOURS = sns.color_palette("deep").as_hex()
_STYLE = {
    **sns.axes_style("whitegrid", {"grid.color": "#e9ebee", "axes.edgecolor": "#c9cdd3"}),
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], INK),
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "font.size": POINTS,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "lines.linewidth": 1.4,
    "text.parse_math": False,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "milzoo",
}


@contextmanager
def style() -> Iterator[None]:
    """Whatever the caller's own style is, it neither shows in the figures nor changes."""
    own = _STYLE | {"font.family": families()}
    with matplotlib.style.context(["default", own]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser has more fonts.
        yield


def look(series: int) -> dict[str, Any]:
    """How to draw the nth series of a figure. The page picks it out by its `gid`."""
    lap, place = divmod(series, len(_COLOURS))
    return {
        "color": _COLOURS[place],
        "linestyle": ["-", "--", ":"][lap % 3],
        "marker": "osD^vPX"[series % 7],
        "markersize": 5.5,
        "markeredgewidth": 0,
        "gid": f"series-{series}",
    }


def fitted(name: str, columns: int = 32, lines: int = 2) -> str:
    """A user's name on a few short lines. If it must be cut, both of its ends stay."""
    name = "".join(c if c.isprintable() else " " for c in name)
    if len(name) > (room := columns * lines):
        name = name[: room // 2] + "…" + name[len(name) - (room - 1) // 2 :]
    wrapped = [""]
    for word in re.split(r"(?<=[:, ])", name):
        if wrapped[-1] and len(wrapped[-1] + word) > columns:
            wrapped.append("")
        wrapped[-1] += word
    if len(wrapped) > lines or max(map(len, wrapped)) > columns:
        wrapped = textwrap.wrap(name, columns)
    return "\n".join(line.strip() for line in wrapped)


def widest(labels: Iterable[str]) -> float:
    return max((_width(line) for label in labels for line in label.split("\n")), default=0)


def tallest(labels: Iterable[str]) -> float:
    return LINE * max((label.count("\n") + 1 for label in labels), default=0)


@lru_cache(1024)
def _width(line: str) -> float:
    font = FontProperties(family=families(), size=POINTS)
    return float(text_to_path.get_text_width_height_descent(line, font, False)[0]) / 72


def spread(ax: Axes, values: ArrayLike) -> None:
    """Make the x axis logarithmic if `values` span a factor of 10. It may then still hold 0."""
    numbers = np.asarray(values, dtype=float)
    positive = numbers[numbers > 0]
    if len(positive) and positive.max() >= 10 * positive.min() and not (numbers < 0).any():
        low, high = np.floor(np.log10([positive.min(), positive.max()])).astype(int)
        ticks = 10.0 ** np.arange(low, high + 2, 1 + (high - low) // 6)
        if (numbers == 0).any():
            ax.set_xscale("symlog", linthresh=ticks[0])
            ax.set_xticks([0, *ticks])
            ax.set_xlim(-0.3 * ticks[0], 1.8 * positive.max())
        else:
            ax.set_xscale("log")
            ax.set_xticks(ticks)
            ax.set_xlim(min(ticks[0], positive.min() / 1.4), 1.4 * positive.max())
        ax.xaxis.set_minor_locator(NullLocator())
    ax.xaxis.set_major_formatter(_brief)


def _brief(value: float, _position: float) -> str:
    size, unit = next((s, u) for s, u in [(1e6, "M"), (1e3, "k"), (0, "")] if abs(value) >= s)
    return f"{value / (size or 1):g}{unit}"


class Sheet:
    """Places are in inches from the top left corner.

    Attributes:
        paper: An invisible Axes over the whole figure, for all that needs no scales.
    """

    def __init__(self, height: float, width: float = WIDTH):
        self.width, self.height = width, height
        self.figure = Figure(figsize=(width, height))
        self.paper = self.figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
        self.paper.set_axis_off()
        self.paper.set_title("", y=1)  # With a fixed title, matplotlib measures no ticks for it.

    def axes(self, left: float, top: float, width: float, height: float) -> Axes:
        box = left / self.width, 1 - (top + height) / self.height
        ax = self.figure.add_axes((*box, width / self.width, height / self.height))
        ax.set_title("", y=1)
        for axis, ticks in [(ax.xaxis, 4 + int(width)), (ax.yaxis, 6)]:
            axis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 5, 10]))
        return ax

    def row(self, count: int, height: float, top: float = 0.15) -> list[Axes]:
        """Axes side by side, with room for their scales."""
        step = (self.width - 0.2) / count
        return [self.axes(0.75 + i * step, top, step - 0.75, height) for i in range(count)]

    def text(self, x: float, y: float, text: str, **keywords: Any) -> None:
        self.paper.text(x, y, text, **{"ha": "center", "va": "center_baseline", **keywords})

    def image(self, left: float, top: float, width: float, height: float, rgba: ArrayLike) -> None:
        box = (left, left + width, top + height, top)
        self.paper.imshow(rgba, extent=box, aspect="auto", interpolation="none")

    def colour_bar(self, left: float, top: float, colours: Colormap, low: str, high: str) -> None:
        start = left + widest([low]) + 0.08
        self.image(start, top, 1.5, 0.12, colours(np.linspace(0, 1, 64))[None])
        self.text(left, top + 0.06, low, ha="left")
        self.text(start + 1.58, top + 0.06, high, ha="left")

    def save(self, form: str, **metadata: str) -> bytes:
        """As `pdf`, `svg` or `png`, with no date in it."""
        undated = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}[form]
        file = io.BytesIO()
        self.figure.savefig(file, format=form, dpi=200, metadata=undated | metadata)
        return file.getvalue()

    def inline(self) -> str:
        """As an element of a page. Users' text holds no `<` here, so no pattern can match it."""
        # The file starts with metadata, and with a style that would apply to the whole page.
        body = self.save("svg").decode().split("</defs>", 1)[1]
        svg = f'<svg viewBox="0 0 {72 * self.width:g} {72 * self.height:g}">{body}'
        svg = re.sub(r'<g id="series-(\d+)"', r'<g data-series="\1"', svg)
        svg = re.sub(r'<g id="[^"]*"', "<g", svg)
        return re.sub(r"\s*(<[^>]*>)", lambda tag: _compact(tag[1]), svg)


def _compact(tag: str) -> str:
    """Places to a hundredth of a point. An image is scaled by factors, which stay exact."""
    tag = re.sub(r"font-family: [^;\"]*;? ?", "", " ".join(tag.split()))  # The page sets it.
    return tag if tag.startswith("<image") else re.sub(r"(\.\d\d)\d+", r"\1", tag)


class Key:
    """A legend of (label, keywords of its line), in as many columns as fit into `width`."""

    def __init__(self, entries: Iterable[tuple[str, dict[str, Any]]], width: float = WIDTH - 0.75):
        listed = list(entries)
        self.step = widest(label for label, _ in listed) + 0.65
        rows = math.ceil(len(listed) / max(1, int(width / self.step)))
        self.columns = [listed[start : start + rows] for start in range(0, len(listed), rows)]
        self.height = max(sum(self._room(label) for label, _ in c) for c in self.columns)

    def draw(self, sheet: Sheet, left: float, top: float) -> None:
        for place, column in enumerate(self.columns):
            x, bottom = left + place * self.step, top
            for label, keywords in column:
                bottom += self._room(label)
                y = bottom - self._room(label) / 2
                sheet.paper.plot([x, x + 0.16, x + 0.32], [y] * 3, markevery=[1], **keywords)
                sheet.text(x + 0.4, y, label, ha="left", va="center", gid=keywords.get("gid"))

    @staticmethod
    def _room(label: str) -> float:
        return tallest([label]) + 0.05


@dataclass(frozen=True)
class Chart:
    """A figure with its words. `name` is that of its file."""

    name: str
    title: str
    caption: str
    sheet: Sheet
