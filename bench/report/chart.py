"""A figure as a grid of panels, and its forms as a file and in a page."""

import io
import math
import re
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine
from matplotlib.ticker import MaxNLocator, NullLocator
from numpy.typing import ArrayLike

from bench.protocol.hashing import checksum
from bench.report.style import EDGE, GREY, GRID, INK, PAPER

PANEL_WIDTH = 4.6
"""In inches. Text in a panel of this width can still be read on a phone."""

_THEMED = {INK: "ink", GREY: "soft", GRID: "grid", EDGE: "edge", PAPER: "paper"}
"""Colours that the page replaces by those of its light or dark theme."""


def panels(count: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    """Panels of a size in inches, in rows of two phone widths."""
    rows = math.ceil(count / max(1, int(2.05 * PANEL_WIDTH / width)))
    columns = math.ceil(count / rows)
    figure = Figure(figsize=(columns * width, rows * height), dpi=72)
    FigureCanvasAgg(figure)
    axes = [figure.add_subplot(rows, columns, n + 1, gid="panel") for n in range(count)]
    for axis in (axis for ax in axes for axis in (ax.xaxis, ax.yaxis)):
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    return figure, axes


def add_legend(ax: Axes, **placing: Any) -> None:
    """By default above the panel, where it hides nothing."""
    # Left to itself, matplotlib would skip a user's name that starts with an underscore.
    lines = [line for line in ax.lines if not str(line.get_label()).startswith("_child")]
    above: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0, 1), "handlelength": 2.6}
    legend = ax.legend(lines, [str(line.get_label()) for line in lines], **above | placing)
    for line, *parts in zip(lines, legend.get_lines(), legend.get_texts(), strict=True):
        for part in parts:
            part.set_gid(line.get_gid() or "")


def log_if_wide(ax: Axes, values: ArrayLike) -> None:
    """Make the x axis logarithmic if `values` span a factor of 10. It may then still hold 0."""
    numbers = np.asarray(values, dtype=float)
    positive = numbers[numbers > 0]
    if len(positive) and positive.max() >= 10 * positive.min() and not (numbers < 0).any():
        low, high = np.floor(np.log10([positive.min(), positive.max()])).astype(int)
        ticks = 10.0 ** np.arange(low, high + 2, 1 + (high - low) // 6)
        if (numbers == 0).any():
            ax.set_xscale("symlog", linthresh=ticks[0])
            ax.set(xticks=[0, *ticks], xlim=(-0.3 * ticks[0], 1.8 * positive.max()))
        else:
            ax.set_xscale("log")
            ax.set(xticks=ticks, xlim=(min(ticks[0], positive.min() / 1.4), 1.4 * positive.max()))
        ax.xaxis.set_minor_locator(NullLocator())
    ax.xaxis.set_major_formatter(_abbreviated)


def _abbreviated(value: float, _position: float) -> str:
    size, unit = next((s, u) for s, u in [(1e6, "M"), (1e3, "k"), (0, "")] if abs(value) >= s)
    return f"{value / (size or 1):g}{unit}"


def pdf_mark(name: str) -> str:
    """Tells our files from the user's. A copy under another name is the user's."""
    return f"milzoo-{checksum(name.encode())}"


@dataclass
class Chart:
    """A figure with its title and caption. `name` is that of its file. Use within `style()`."""

    name: str
    title: str
    caption: str
    figure: Figure

    def __post_init__(self) -> None:
        # The constrained layout is slower, and its last digits differ from run to run.
        TightLayoutEngine(pad=0.8, w_pad=1.6, h_pad=1.6).execute(self.figure)

    def save(self, form: str) -> bytes:
        """As `pdf`, `svg` or `png`, with no date in it."""
        pdf = {"CreationDate": None, "Keywords": pdf_mark(self.name)}
        file = io.BytesIO()
        metadata = {"pdf": pdf, "svg": {"Date": None}, "png": {}}[form]
        self.figure.savefig(file, format=form, dpi=200, metadata=metadata)
        return file.getvalue()

    def html(self) -> str:
        """Each panel as an image of its own, so that they wrap on a narrow screen."""
        svg = self.save("svg").decode().replace(' xmlns="http://www.w3.org/2000/svg"', "", 1)
        root = ElementTree.fromstring(svg.replace("xlink:href=", "href="))
        drawn = root.findall(".//g[@id='panel']")
        drawn[0].extend(root.findall("defs[clipPath]"))
        boxes = [(ax.get_tightbbox() or ax.bbox).padded(3) for ax in self.figure.axes]
        widest, images = max(box.width for box in boxes), []
        for panel, box in zip(drawn, boxes, strict=True):
            top = self.figure.bbox.height - box.y1
            images.append(
                f'<svg viewBox="{box.x0:.1f} {top:.1f} {box.width:.1f} {box.height:.1f}" '
                f'width="{box.width / widest:.1%}">{_compact(panel)}</svg>'
            )
        grid = self.figure.axes[0].get_gridspec()
        sizes = f"--columns:{grid.ncols if grid else 1};--points:{widest:.0f}"
        return f'<div class="panels" style="{sizes}">{"".join(images)}</div>'


def _compact(panel: ElementTree.Element) -> str:
    """Without what the page sets itself, and with places to a hundredth of a point."""
    for element in panel.iter():
        element.tail, attributes = None, element.attrib
        element.text = element.text if element.tag == "text" else None
        if element.tag == "g" and (name := attributes.pop("id", "")).startswith("series-"):
            attributes["data-series"] = name.removeprefix("series-")
        for key, value in attributes.items():
            value = re.sub(r"font-family: [^;]*;? ?", "", " ".join(value.split()))
            value = re.sub("|".join(_THEMED), lambda found: f"var(--{_THEMED[found[0]]})", value)
            # An image is scaled by factors, which must stay exact.
            exact = element.tag == "image"
            attributes[key] = value if exact else re.sub(r"(\.\d\d)\d+", r"\1", value)
    return ElementTree.tostring(panel, encoding="unicode")
