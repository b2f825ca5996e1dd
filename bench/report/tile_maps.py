"""Maps of tile scores. They are images, so a slide of 100,000 tiles costs no more than a toy."""

from collections.abc import Mapping, Sequence

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, ListedColormap

from bench.leaderboard.board import Board
from bench.leaderboard.figure_data import MapImage, RowFigures, from_lines
from bench.report.chart import PANEL_WIDTH, Chart, panels
from bench.report.style import GREY, shortened, wrapped
from milzoo.tasks.base import Floats

_SCORES = sns.color_palette("blend:#d5dde8,#f6c667,#e2552d,#5c0a2e", as_cmap=True)
_LABELS = ListedColormap(["#d5dde8", "#1d6b5a"])
_BAGS = 4


def tile_maps(board: Board, rows: Mapping[str, RowFigures]) -> Chart | None:
    shown = {row: own.maps for row, own in rows.items() if own.maps}
    if not shown:
        return None
    first = next(iter(shown.values()))
    labelled = all(each.tile_labels for each in first)
    figure, (key, *axes) = panels(1 + labelled + len(shown), PANEL_WIDTH, 1.85)
    _key(key, labelled)
    if labelled:
        _maps(axes.pop(0), "True tile labels, which no pooler sees", first, "tile_labels", _LABELS)
    for ax, (row, maps) in zip(axes, shown.items(), strict=True):
        _maps(ax, row, maps, "scores", _SCORES)
    caption = (
        "The same test bags of the first split for every pooler, picked by their labels and never "
        "by the result. A score is an attention logit or a tile's own prediction (of classes: the "
        "positive one, or else the bag's), and each pooler has its own colour scale. Tiles that "
        "are too close to draw apart show their highest score."
    )
    if without := [row for row in rows if row not in shown]:
        caption += f" No map, as they score no tiles: {'; '.join(without)}."
    return Chart("tile-scores", "Tile scores", caption, figure)


def _key(ax: Axes, labelled: bool) -> None:
    bars = [("Tile score", _SCORES, 64, "low", "high")]
    bars += [("True tile label", _LABELS, 2, "negative", "positive")] * labelled
    for line, (title, colours, steps, low, high) in enumerate(bars):
        top = 0.1 + 0.5 * line
        _image(ax, np.linspace(0, 1, steps)[None], colours, (1.1, 3, top + 0.15, top))
        ax.text(0, top + 0.075, title, va="center")
        ax.text(1.1, top + 0.19, low, va="top", color=GREY)
        ax.text(3, top + 0.19, high, va="top", ha="right", color=GREY)
    ax.set(xlim=(0, _BAGS), ylim=(1, 0))
    ax.set_axis_off()


def _maps(ax: Axes, title: str, maps: Sequence[MapImage], field: str, colours: Colormap) -> None:
    """Side by side, each in a square of side 1."""
    for place, each in enumerate(maps):
        image = from_lines(getattr(each, field))
        half_height, half_width = 0.475 * np.array(image.shape) / max(image.shape)
        x = place + 0.5
        box = x - half_width, x + half_width, 0.5 + half_height, 0.5 - half_height
        _image(ax, image, colours, box)
        name = f"{shortened(each.slide, 16)}\n{shortened(each.label, 17)}"
        ax.text(x, 1.02, name, ha="center", va="top", color=GREY, size=7)
    ax.set(xlim=(0, _BAGS), ylim=(1, 0))
    ax.set_title(wrapped(title, 64), loc="left")
    ax.set_axis_off()


def _image(ax: Axes, image: Floats, colours: Colormap, box: tuple[float, ...]) -> None:
    rgb = colours(image, bytes=True)[..., :3]
    rgb[np.isnan(image)] = 250
    zoom = max(1, 120 // max(image.shape))  # Some PDF readers blur an image as they enlarge it.
    left, right, bottom, top = box
    pixels = rgb.repeat(zoom, 0).repeat(zoom, 1)
    ax.imshow(pixels, extent=(left, right, bottom, top), interpolation="none")
