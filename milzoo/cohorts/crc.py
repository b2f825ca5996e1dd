"""CRCHistoPhenotypes: an image is a bag of its nuclei, and positive if any is epithelial."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xxhash
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field

from milzoo.data.cache import cached_store
from milzoo.data.cohort import Cohort
from milzoo.data.matlab import read_mat
from milzoo.data.store import Tiles
from milzoo.data.workspace import Workspace
from milzoo.embedders.nuclei import PATCH
from milzoo.errors import InputError, MissingDataError, some
from milzoo.tasks import Classification

_KINDS = ("epithelial", "fibroblast", "inflammatory", "others")
_IMAGES = 100


class Options(BaseModel):
    """
    Attributes:
        margin: Pixels kept around each patch, for the embedder's `jitter` to shift it in.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    margin: int = Field(default=0, ge=0, le=PATCH)


@dataclass(frozen=True, eq=False)
class _Image:
    """`centres` are (nuclei, 2): x and y, counted from 0."""

    pixels: NDArray[np.uint8]
    centres: NDArray[np.float64]
    epithelial: NDArray[np.bool_]

    @property
    def digest(self) -> list[object]:
        arrays = self.pixels, self.centres, self.epithelial
        return [(array.shape, xxhash.xxh3_128_hexdigest(array.tobytes())) for array in arrays]

    def tiles(self, margin: int) -> Tiles:
        """A patch at the border slides inside the image. Only its margin is made by mirroring."""
        last = np.array(self.pixels.shape[1::-1]) - PATCH
        left, top = (np.rint(self.centres).astype(int) - PATCH // 2).clip(0, last).T
        padded = np.pad(self.pixels, [(margin, margin), (margin, margin), (0, 0)], "reflect")
        side = PATCH + 2 * margin
        patches = sliding_window_view(padded, (side, side, 3))[top, left]
        rows = patches.reshape(len(patches), -1).astype(np.float16)
        return Tiles(rows, self.centres, labels=self.epithelial)


def load(options: Options, folder: Path, workspace: Workspace) -> Cohort:
    root = _classification_folder(folder)
    images = {each.name: _read(each) for each in sorted(root.glob("img*")) if each.is_dir()}
    store = cached_store(
        workspace.cache,
        owner=[str(root.resolve()), options.margin],
        content=["crc", options.margin, [image.digest for image in images.values()]],
        bags=(image.tiles(options.margin) for image in images.values()),
        pitch=None,
    )
    partial = f"The folder holds {len(images)} images, where the published set has {_IMAGES}."
    return Cohort(
        store=store,
        bags=tuple(images),
        labels=np.array([image.epithelial.any() for image in images.values()], dtype=np.int64),
        task=Classification(classes=("no epithelium", "epithelium"), negative_class=0),
        patients=None,
        sites=None,
        slides=tuple((name,) for name in images),
        notes=() if len(images) == _IMAGES else (partial,),
    )


def _classification_folder(folder: Path) -> Path:
    """The same images are in `Detection` too, without classes."""
    roots = {path.parent.parent for path in folder.rglob("img*/img*_epithelial.mat")}
    if not roots:
        raise MissingDataError(f"Not found in {folder}: Classification/img1/img1_epithelial.mat.")
    if len(roots) > 1:
        raise InputError(f"There are several copies: {some(sorted(roots))}. Name one with --data.")
    return roots.pop()


def _read(folder: Path) -> _Image:
    path = folder / f"{folder.name}.bmp"
    try:
        with Image.open(path, formats=["BMP"]) as image:
            pixels = np.asarray(image.convert("RGB"))
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {path}: {error}") from None
    height, width, _ = pixels.shape
    if min(height, width) < PATCH:
        raise InputError(f"{path} is {width} x {height} pixels: smaller than one patch.")
    kinds = [_centres(folder / f"{folder.name}_{kind}.mat", width, height) for kind in _KINDS]
    centres = np.concatenate(kinds)
    if not len(centres):
        raise InputError(f"The annotations in {folder} mark no nucleus.")
    # In the files' order, by class, a tile's place in its bag would give its label away.
    order = np.lexsort(centres.T)
    return _Image(pixels, centres[order], order < len(kinds[0]))


def _centres(path: Path, width: int, height: int) -> NDArray[np.float64]:
    (centres,) = read_mat(path, "detection")
    if not centres.size:
        return np.empty((0, 2))
    if (
        centres.shape[1:] != (2,)
        or not ((centres >= 0) & (centres <= (width + 1, height + 1))).all()
    ):
        raise InputError(f"{path} must hold rows of x and y inside the {width} x {height} image.")
    return centres - 1
