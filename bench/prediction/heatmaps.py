"""Tile scores on their slides: pictures, and GeoJSON for QuPath."""

import io
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from PIL import Image

from bench.prediction.ensemble import Prediction
from milzoo.data.ids import slide_id
from milzoo.errors import InputError, some
from milzoo.files import write_file
from milzoo.slides.image import SlideImage
from milzoo.slides.outcome import Outcome
from milzoo.slides.placement import UNPLACED, Squares, squares
from milzoo.slides.tiling import thumbnail_scale
from milzoo.tasks.base import Floats

_MAKER = "milzoo"
_GEOJSON_START = f'{{"type":"FeatureCollection","generator":"{_MAKER}"'
_OPACITY = 0.6
# The strong colours come first. Grey is left out, since the slide is drawn in grey.
_PALETTE = colormaps["tab20"]([0, 2, 4, 8, 10, 6, 12, 16, 18, 1, 3, 5, 7, 9, 11, 13, 17, 19])


@dataclass(frozen=True)
class Heatmaps:
    """All slides of a prediction share one colour scale, so that they can be compared."""

    prediction: Prediction

    def write(self, slides: Sequence[Path], to: Path) -> Iterator[Outcome]:
        """Write `<slide>.png`, `<slide>.geojson` and perhaps `<slide>.prototypes.png`."""
        tiles = self.prediction.tiles
        if not tiles:
            raise InputError("This pooler gives no tile scores, so it has no heatmap.")
        scores = np.concatenate([self._scores(slide) for slide in tiles])
        scale = ScalarMappable(Normalize(*np.percentile(scores, [1, 99.9])), "viridis")
        for slide in slides:
            try:
                yield Outcome(slide, "done", self._write(slide, scale, to))
            except InputError as error:
                yield Outcome(slide, "failed", cause=str(error))

    def _write(self, slide: Path, scale: ScalarMappable, to: Path) -> int:
        name = slide_id(slide.name)
        if (table := self.prediction.tiles.get(name)) is None:
            raise InputError(f"{slide} has no feature file among {some(self.prediction.tiles, 3)}.")
        if not (tiles := squares(self.prediction.source.placement(name))):
            raise InputError(f"{UNPLACED} (STAMP's never do), so they cannot be drawn on {slide}.")
        for path in (to / f"{name}.{kind}" for kind in ("png", "prototypes.png", "geojson")):
            # A user's own annotations and previews often have these names.
            if path.exists() and not _is_heatmap(path):
                raise InputError(
                    f"{path} is not a heatmap, so it is not replaced. Name another --to."
                )
        with SlideImage(slide, in_bulk=True) as image:
            if (tiles.corners >= image.size).any():
                raise InputError(f"The tiles of {name} lie outside {slide}. Is it another scan?")
            thumbnail = Image.fromarray(image.overview(shrink := thumbnail_scale(image)))
        outlines, title = _outlines(tiles), f"{name}: {self.prediction.captions[name]}"
        (to / f"{name}.prototypes.png").unlink(missing_ok=True)  # left by an earlier model
        colours = scale.to_rgba(self._scores(name))
        figure, axes = _overlay(thumbnail, outlines / shrink, colours, title)
        figure.colorbar(scale, ax=axes, label="Tile score", shrink=0.5, extend="both")
        _save(figure, to / f"{name}.png")
        properties = [
            {"objectType": "tile", "color": _bytes(colour), "measurements": measurements}
            for colour, measurements in zip(colours, _measurements(table), strict=True)
        ]
        if "prototype" in table:
            numbers = table.prototype.to_numpy(np.int64)
            colours = _PALETTE[numbers % len(_PALETTE)]
            names = {number: self._prototype(number) for number in np.unique(numbers)}
            figure, _ = _overlay(thumbnail, outlines / shrink, colours, title)
            patches = [Patch(color=_PALETTE[n % len(_PALETTE)], label=names[n]) for n in names]
            legend = figure.legend(handles=patches, title="Prototype", loc="outside right center")
            for text in legend.get_texts():
                text.set_parse_math(False)
            _save(figure, to / f"{name}.prototypes.png")
            for each, number, colour in zip(properties, numbers, colours, strict=True):
                each["classification"] = {"name": names[number], "color": _bytes(colour)}
        # QuPath crops a slide to the scanned area that it states, as MIRAX and Leica files do.
        write_file(to / f"{name}.geojson", _geojson(outlines - image.scan_origin, properties))
        return len(table)

    def _predicted(self, slide: str) -> "pd.Series[Any]":
        table = self.prediction.slides
        return table[table.slide == slide].iloc[0]

    def _scores(self, slide: str) -> Floats:
        """With a score for each class, those of the class that the slide was given."""
        table = self.prediction.tiles[slide]
        column = "score" if "score" in table else f"score_{self._predicted(slide).prediction}"
        return table[column].to_numpy(np.float64)

    def _prototype(self, number: int) -> str:
        names = self.prediction.prototypes
        return names[number] if names else f"Prototype {number}"


def _is_heatmap(path: Path) -> bool:
    with suppress(OSError, Image.DecompressionBombError), path.open("rb") as file:
        if path.suffix == ".png":
            return Image.open(file, formats=["PNG"]).info.get("Software") == _MAKER
        return file.read(len(_GEOJSON_START)) == _GEOJSON_START.encode()
    return False


def _outlines(tiles: Squares) -> Floats:
    """(tiles, 5, 2) closed rings. Overlapping tiles shrink to their centres, so none is hidden."""
    ring = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1], [-1, -1]])
    return np.asarray(
        tiles.corners[:, None] + (tiles.side + ring * min(tiles.side, tiles.step)) / 2
    )


def _overlay(
    thumbnail: Image.Image, outlines: Floats, colours: Floats, title: str
) -> tuple[Figure, Axes]:
    width, height = 10 * np.array(thumbnail.size) / max(thumbnail.size)
    figure = Figure(figsize=(max(width, 5) + 1.5, max(height, 3) + 0.5), layout="constrained")
    axes = figure.add_subplot()
    # In grey, because the stain's own colour would shift those of the scale.
    extent = (0, thumbnail.width, thumbnail.height, 0)
    axes.imshow(thumbnail.convert("L"), "gray", vmin=0, vmax=255, extent=extent)
    tiles = PolyCollection(list(outlines), facecolors=colours, alpha=_OPACITY, antialiased=False)
    axes.add_collection(tiles, autolim=False)
    axes.set_axis_off()
    axes.set_title(title, parse_math=False, fontsize=10)
    return figure, axes


def _save(figure: Figure, path: Path) -> None:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=150, metadata={"Software": _MAKER})
    write_file(path, content.getvalue())


def _measurements(table: pd.DataFrame) -> list[Any]:
    return table.drop(columns=["x", "y"]).astype(float).round(4).to_dict("records")


def _bytes(colour: Floats) -> list[int]:
    return [round(255 * value) for value in colour[:3]]


def _geojson(outlines: Floats, properties: Sequence[Mapping[str, Any]]) -> str:
    features = [
        {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [ring]}, "properties": p}
        for ring, p in zip(outlines.tolist(), properties, strict=True)
    ]
    return f'{_GEOJSON_START},"features":{json.dumps(features, separators=(",", ":"))}}}'
