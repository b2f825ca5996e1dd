"""Reading one slide's files, whichever tool wrote them. No reader runs code from a file."""

import csv
import json
import pickle
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from milzoo.data import columns
from milzoo.data.findings import Flaw, Unusable
from milzoo.data.folder import SlideFiles
from milzoo.data.hdf5 import read_h5, with_tiling
from milzoo.data.lazyslide import read_lazyslide
from milzoo.data.made_with import tiling
from milzoo.data.slide_arrays import SlideArrays, as_array, from_arrays, loaded
from milzoo.data.table import column_key
from milzoo.errors import InputError

_TABLE_KEYS = frozenset(map(column_key, (*columns.EVERY, "train")))
_ONE_AT_A_TIME = Lock()


def read_slide(files: SlideFiles) -> SlideArrays:
    """Read a slide's features and what lies beside them, or raise `Unusable`.

    Threads take turns: h5py allows no more, and torch has one list of safe types for them all.
    """
    with _ONE_AT_A_TIME:
        return _read_slide(files)


def _read_slide(files: SlideFiles) -> SlideArrays:
    if files.unfinished:
        raise Unusable(Flaw.UNFINISHED, "its twin in pt_files was never written")
    path = Path(files.features)
    try:
        if path.suffix == ".zarr":
            slide = SlideArrays(**read_lazyslide(path, files.encoder)._asdict())
        else:
            slide = _READERS[path.suffix.lower()](path)
        encoder, stated = _stated_by_folder(path.parent)
        slide = replace(slide, encoder=slide.encoder or encoder, stated=stated | slide.stated)
        if files.coords and not (slide.coords is not None and slide.tile):
            slide = _with_coords(slide, path := Path(files.coords))
        if files.labels and slide.labels is None:
            slide = replace(slide, labels=_load_npy(path := Path(files.labels)))
    except (Unusable, InputError):
        raise
    except MemoryError as error:  # no flaw: which slides are used must not depend on the machine
        raise InputError(f"Out of memory while reading {path}. It may be damaged.") from error
    except pickle.UnpicklingError as error:
        reason = "it is damaged, or holds more than arrays, and loading that could run code"
        raise Unusable(Flaw.UNREADABLE, reason) from error
    except Exception as error:  # each library fails in its own ways on a damaged file
        culprit = "" if path == Path(files.features) else f"{path}: "
        reason = re.split(r"\n|\. ", str(error))[0] or "it ends too soon"
        raise Unusable(Flaw.UNREADABLE, culprit + reason) from error
    return slide


def is_feature_file(files: SlideFiles) -> bool:
    """False for the tables that lie among .csv features, such as DSMIL's lists of slides."""
    if files.features.lower().endswith(".csv"):
        with suppress(OSError, ValueError), Path(files.features).open(encoding="utf-8-sig") as file:
            return _TABLE_KEYS.isdisjoint(map(column_key, re.split("[,;\t]", file.readline())))
    return True


def _load_npy(path: Path) -> NDArray[Any]:
    """Mapping it first shows whether the file is as long as its header says."""
    return np.array(np.load(path, mmap_mode="r", allow_pickle=False))


def _with_coords(slide: SlideArrays, path: Path) -> SlideArrays:
    """Add what a separate file of coordinates knows."""
    if path.suffix == ".h5":
        import h5py

        with h5py.File(path, "r") as file:
            placed = with_tiling(replace(slide, coords=loaded(file["coords"])), file)
        shape = slide.features.shape[-2:-1]
        if slide.coords is None and placed.coords is not None and placed.coords.shape[:1] != shape:
            return replace(slide, misfit=f"{len(placed.coords):,} patches for {sum(shape):,} tiles")
    elif path.suffix == ".npz":  # slideflow
        with np.load(path, allow_pickle=False) as index:
            coords = index["locations" if "locations" in index else "arr_0"]
        placed = replace(slide, coords=coords, centred=True)
    elif (boxes := _load_npy(path)).shape[1:] == (4,) and len(boxes):  # TIAToolbox: x0, y0, x1, y1
        placed = replace(slide, coords=boxes[:, :2], tile=float(boxes[0, 2] - boxes[0, 0]))
    else:
        placed = replace(slide, coords=boxes)
    if slide.coords is None or placed.coords is None:
        return placed
    if not np.array_equal(slide.coords, placed.coords[: len(slide.coords)]):
        return slide  # another tiling, or tiles that were filtered on purpose
    if 0 < len(slide.coords) < len(placed.coords):
        raise Unusable(Flaw.UNFINISHED, f"{len(slide.coords):,} of {len(placed.coords):,} tiles")
    return replace(placed, coords=slide.coords)


def _read_torch(path: Path) -> SlideArrays:
    import torch

    # TRIDENT saves numpy arrays. These rebuild plain numeric ones, from numpy 1 or 2, and no more.
    rebuild: Any = np.empty(0).__reduce__()[0]
    allowed = [rebuild, (rebuild, "numpy.core.multiarray._reconstruct"), np.ndarray, np.dtype]
    with torch.serialization.safe_globals(allowed + [type(np.dtype(code)) for code in "efdilq"]):
        content = torch.load(path, map_location="cpu", weights_only=True)
    if isinstance(content, Mapping):
        return from_arrays(content)
    if isinstance(content, list):  # eva: one tensor per tile
        return SlideArrays(np.vstack(list(map(as_array, content))) if content else np.empty(0))
    return SlideArrays(as_array(content))


def _read_numpy(path: Path) -> SlideArrays:
    content = np.load(str(path), mmap_mode="r", allow_pickle=False)
    if isinstance(content, np.ndarray):
        return SlideArrays(np.array(content))
    with content:
        return from_arrays(content)


def _read_csv(path: Path) -> SlideArrays:
    lines = [line for line in path.read_text("utf-8-sig").splitlines() if line.strip(",;\t ")]
    if not lines:
        return SlideArrays(np.empty(0))
    separator = next((mark for mark in "\t;" if mark in lines[0]), ",")
    lines = [line.rstrip(separator + " ") for line in lines]
    first = next(csv.reader(lines[:1], delimiter=separator, skipinitialspace=True))
    indexed = not first[0]  # pandas adds an index column with no name
    has_header = _is_numbered(first[indexed:])
    if not lines[has_header:]:
        return SlideArrays(np.empty(0))
    values = np.loadtxt(lines[has_header:], delimiter=separator, quotechar='"', ndmin=2)
    if values.shape[1] != len(first):
        raise ValueError(f"it has {len(first)} column names for {values.shape[1]} columns")
    if indexed and (values[:, 0] != np.rint(values[:, 0])).any():
        raise ValueError("its first column has no name, and is not an index")
    return SlideArrays(values[:, int(indexed) :])


def _is_numbered(header: list[str]) -> bool:
    """Whether a row reads `0,1,2...` or `f1,f2,f3...`: the names of features and nothing else."""
    found = re.match(r"[A-Za-z_ ]*", header[0])
    prefix = found[0] if found else ""
    with suppress(ValueError):
        numbers = np.array([float(name.removeprefix(prefix)) for name in header])
        return numbers[0] in (0, 1) and len(numbers) > 1 and bool((np.diff(numbers) == 1).all())
    return False


def _stated_by_folder(folder: Path) -> tuple[str | None, dict[str, str]]:
    """The encoder and the tiling that the folder of a TRIDENT, torchmil or slideflow run names."""
    job = re.fullmatch(r"(\d+\.?\d*)x_(\d+)px_.*_overlap", folder.parent.name)
    if folder.name.startswith("features_") and (job or folder.parent.name == "features"):
        stated = tiling(int(job[2]), float(job[1])) if job else {}
        return folder.name.removeprefix("features_"), stated
    encoder = None
    with suppress(OSError, ValueError, KeyError, TypeError, ZeroDivisionError):
        config = json.loads((folder / "bags_config.json").read_bytes())
        encoder = str(config["extractor"]["class"]).rpartition(".")[2]
        pixels, side = config["tile_px"], config["tile_um"]  # microns, or a text such as `20x`
        if isinstance(side, str):
            return encoder, tiling(pixels, float(side.removesuffix("x")))
        return encoder, tiling(pixels, mpp=side / pixels)
    return encoder, {}


_READERS = {
    ".h5": read_h5,
    ".hdf5": read_h5,
    ".pt": _read_torch,
    ".pth": _read_torch,
    ".npy": _read_numpy,
    ".npz": _read_numpy,
    ".csv": _read_csv,
}
