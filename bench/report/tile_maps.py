"""Maps of tile scores. They are images, so a slide of 100,000 tiles costs no more than a toy."""

import math
from collections.abc import Mapping

import numpy as np
import seaborn as sns
from scipy.spatial import KDTree

from bench.leaderboard.board import Board
from bench.report.evidence import Evidence
from bench.report.sheet import GREY, LINE, WIDTH, Chart, Sheet, fitted
from bench.trials.records import TileMap
from milzoo.tasks.base import Floats

_CELLS = 200_000
"""The most cells in all the maps together, which bounds the size of the page."""

_COLOURS = sns.color_palette("blend:#d5dde8,#f6c667,#e2552d,#5c0a2e", as_cmap=True).resampled(24)


def raster(coords: Floats, values: Floats, most: int) -> Floats:
    """`values` on at most `most` cells a side, NaN where there is no tile.

    A grid comes out exactly. For scattered points, a cell is as wide as neighbours typically are
    apart. Tiles that share a cell show their highest value, so that a small lesion stays in sight.
    """
    places = coords - coords.min(0)
    # A few thousand tiles tell the spacing as well as all do.
    near = np.unique(places[:2000], axis=0)
    if len(near) == 1:
        apart = np.ones(1)
    else:
        apart = np.asarray(KDTree(near).query(near, k=2, p=np.inf)[0])[:, 1]
    on_grid = not (places % apart.min()).any()
    cell = max(apart.min() if on_grid else np.median(apart), places.max() / (most - 1))
    columns, rows = np.floor(places / cell + 0.5).astype(int).T
    image = np.full((rows.max() + 1, columns.max() + 1), np.nan)
    np.fmax.at(image, (rows, columns), values)
    return image


def tile_maps(board: Board, evidence: Mapping[str, Evidence]) -> Chart | None:
    maps = {
        pooler: [each for each in own.first.maps if len(each.scores)]
        for pooler, own in evidence.items()
    }
    maps = {pooler: own for pooler, own in maps.items() if own}
    if not maps:
        return None
    bags = next(iter(maps.values()))
    blocks = [(fitted(pooler, 60, 1), own, _scaled(own)) for pooler, own in maps.items()]
    if all(bag.tile_labels is not None for bag in bags):
        labels = [np.array(bag.tile_labels) for bag in bags]
        truth = [np.where(label < 0, np.nan, label > 0) for label in labels]
        blocks.insert(0, ("Tile labels, which no pooler sees", bags, truth))
    columns = 1 if len(blocks) <= 3 else 2
    block_width = (WIDTH - 0.1) / columns
    step = (block_width - 0.2) / max(4, len(bags))
    side, head = step - 0.08, 2 * LINE + 0.15
    block_height = side + LINE + 0.2
    sheet = Sheet(head + math.ceil(len(blocks) / columns) * block_height + 0.3)
    most = min(200, math.isqrt(_CELLS // (len(blocks) * len(bags))))
    for place, (title, own, values) in enumerate(blocks):
        row, column = divmod(place, columns)
        left, top = 0.2 + column * block_width, head + row * block_height
        sheet.text(left, top + LINE / 2, title, ha="left")
        for number, (bag, value) in enumerate(zip(own, values, strict=True)):
            x = left + number * step
            _map(sheet, x, top + LINE + 0.05, side, raster(bag.coords, value, most))
            for line, name in enumerate([bag.bag, bag.label] if row == 0 else []):
                text = fitted(name, int(side * 14), 1)
                sheet.text(x + side / 2, 0.15 + line * LINE, text, color=GREY, fontsize=7.5)
    sheet.colour_bar(0.2, sheet.height - 0.25, _COLOURS, "Low score", "High score")
    scored = "the positive class" if len(board.info.cohort.classes) == 2 else "the bag's class"
    caption = (
        "The same test bags of the first split for every pooler, picked by their labels and never "
        f"by the result. A score is an attention logit or the evidence for {scored}, and each "
        "pooler has its own colour scale. Tiles that are too close to draw apart show their "
        "highest score. Poolers that score no tiles are left out."
    )
    return Chart("tile-scores", "Tile scores", caption, sheet)


def _scaled(maps: list[TileMap]) -> list[Floats]:
    """From 0 to 1 over all of a pooler's bags. A few extreme tiles do not set the scale."""
    low, high = np.nanpercentile(np.concatenate([each.scores for each in maps]), [1, 99.5])
    return [((each.scores - low) / (high - low or 1)).clip(0, 1) for each in maps]


def _map(sheet: Sheet, left: float, top: float, side: float, image: Floats) -> None:
    cells = max(image.shape)
    height, width = np.array(image.shape) * side / cells
    rgb = _COLOURS(image, bytes=True)[..., :3]
    rgb[np.isnan(image)] = 250
    zoom = max(1, int(100 * side) // cells)  # Some PDF readers blur an image as they enlarge it.
    pixels = rgb.repeat(zoom, 0).repeat(zoom, 1)
    sheet.image(left + (side - width) / 2, top + (side - height) / 2, width, height, pixels)
