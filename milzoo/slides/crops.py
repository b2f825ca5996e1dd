"""A cohort whose rows are pixels, read from the slides as training asks for them."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import groupby, repeat
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from milzoo.data.cohort import Cohort
from milzoo.data.load import load_cohort
from milzoo.data.source import CohortSource
from milzoo.data.store import CropStore
from milzoo.data.workspace import Workspace
from milzoo.errors import InputError
from milzoo.files import replacing, stamp
from milzoo.prefetch import prefetch
from milzoo.slides.collection import noted, run_preparation
from milzoo.slides.image import SlideImage, reader_threads
from milzoo.slides.outcome import Outcome
from milzoo.slides.provenance import FORMAT
from milzoo.slides.settings import Preparation
from milzoo.slides.tiff import Pixels
from milzoo.slides.tiling import tile_slide
from milzoo.tasks.base import Indices

_SAMPLE = 64, 16  # slides, and crops of each, from which the colours' moments are taken


class SlideCrops(CropStore):
    """Crops that are read on demand. A stored row is a tile's x, y, side and slide's hash.

    Attributes:
        paths: Each bag's slide.
        tile, crop: The sides of a tile and of a crop, in the pixels of `coords`.
    """

    def __init__(self, folder: Path, paths: Sequence[Path], tile: int, crop: int):
        super().__init__(folder)
        self.paths, self.tile, self.crop = paths, tile, crop
        self.slack = tile - crop
        self.digest = xxhash.xxh3_128_hexdigest(f"{self.digest} {tile} {crop}".encode())
        self._places = self._map("features")

    def __reduce__(self) -> Any:
        return SlideCrops, (self.folder, self.paths, self.tile, self.crop)

    @property
    def width(self) -> int:
        return 3 * self.crop**2

    def read(self, rows: Indices, shifts: Indices) -> Pixels:
        crops = np.empty((len(rows), self.width), np.uint8)
        owners = np.searchsorted(self.offsets, rows, "right") - 1

        def fill(image: SlideImage, position: int) -> None:
            x, y, side, _ = self._places[rows[position]].tolist()
            scale = side / self.tile
            left, top = (shifts[position] * scale + (x, y)).round().astype(int).tolist()
            crops[position] = image.square(left, top, round(self.crop * scale), self.crop).ravel()

        for bag, positions in groupby(range(len(rows)), owners.__getitem__):
            with SlideImage(self.paths[bag]) as image, ThreadPoolExecutor(reader_threads()) as pool:
                list(pool.map(fill, repeat(image), positions))
        return crops

    def moments(self, bags: Indices) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Of red, green and blue, on a fixed sample: reading every tile would take days."""
        random = np.random.default_rng(0)
        chosen = np.repeat(random.permutation(bags)[: _SAMPLE[0]], _SAMPLE[1])
        rows = self.offsets[chosen] + random.integers(self.sizes[chosen])
        pixels = self.read(rows, random.integers(self.slack + 1, size=(len(rows), 2)))
        channels = [pixels[:, channel::3] for channel in range(3)]
        return np.array([c.mean() for c in channels]), np.array([c.std() for c in channels])


def load_crops(
    wanted: Collection[str],
    slides: Mapping[str, Path],
    source: CohortSource,
    settings: Preparation,
    crop: int,
    workspace: Workspace,
) -> Cohort:
    """The cohort of `source.labels`, with crops of the `wanted` slides in place of features."""
    if crop > settings.tile:
        raise InputError(f"data.crop={crop} does not fit in data.prepare.tile={settings.tile}.")
    if source.bag != "slide" or source.test_features:
        raise InputError("With data.crop, each bag is one slide of the data folder.")
    key = json.dumps([FORMAT, settings.tiling(), str(source.features.resolve())])
    folder = workspace.cache / "tilings" / xxhash.xxh3_64_hexdigest(key.encode())
    here = {name: slides[name] for name in wanted if name in slides}
    for name in {path.stem for path in folder.glob("*.npz")}.difference(here):
        (folder / f"{name}.npz").unlink()
    settings.check_mpp_table(here)
    left = {n: path for n, path in here.items() if not _is_tiled(folder, n, path, settings)}
    absent = [name for name in wanted if name not in slides]
    run_preparation(_tile(left, folder, settings), len(left), absent, source.drop, workspace)
    # The tilings are stored as feature files, so that they are checked and split as those are.
    pitch = settings.tile - settings.overlap
    tilings = source.model_copy(update={"features": folder, "pitch": pitch})
    cohort = load_cohort(tilings, workspace.cache)
    paths = [here[bag].absolute() for bag in cohort.bags]
    return noted(
        replace(cohort, store=SlideCrops(cohort.store.folder, paths, settings.tile, crop)),
        f"The models see pixels: random crops of {crop} from tiles of {settings.tile} at "
        f"{settings.magnification:g}x.",
    )


def _origin(name: str, slide: Path, settings: Preparation) -> str:
    return repr([stamp(slide), settings.listed_mpp(name), settings.mpp])


def _is_tiled(folder: Path, name: str, slide: Path, settings: Preparation) -> bool:
    if not (path := folder / f"{name}.npz").exists():
        return False
    with np.load(path, allow_pickle=False) as stored:
        return bool(stored["origin"] == _origin(name, slide, settings))


def _tile(slides: Mapping[str, Path], folder: Path, settings: Preparation) -> Iterator[Outcome]:
    def tile(name: str) -> Outcome:
        path = folder / f"{name}.npz"
        path.unlink(missing_ok=True)
        try:
            with SlideImage(slides[name]) as image:
                tiling = tile_slide(image, folder / "thumbnails", settings)
        except InputError as error:
            return Outcome(slides[name], "failed", cause=str(error))
        content = xxhash.xxh32_intdigest(tiling.thumbnail.tobytes()) >> 8  # exact in float32
        same = np.tile([tiling.side, content], (len(tiling.coords), 1))
        with replacing(path) as scratch, scratch.open("wb") as file:
            np.savez(
                file,
                features=np.hstack([tiling.coords, same]).astype(np.float32),
                coords=tiling.coords // tiling.step * (settings.tile - settings.overlap),
                origin=_origin(name, slides[name], settings),
            )
        return Outcome(slides[name], "done", len(tiling.coords))

    return (each.result() for _, each in prefetch(tile, slides, min(4, reader_threads())))
