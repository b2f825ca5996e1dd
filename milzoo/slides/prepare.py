"""Slides to feature files: `<to>/<slide>.h5` in TRIDENT's layout, and `<to>/thumbnails/`."""

import os
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from milzoo.data.folder import SlideFiles
from milzoo.data.ids import FEATURE_EXTENSIONS, slide_id
from milzoo.data.readers import is_feature_file
from milzoo.errors import InputError
from milzoo.files import stamp
from milzoo.slides.provenance import checked
from milzoo.slides.settings import Preparation

EXTENSIONS = ("svs", "tif", "tiff", "ndpi", "mrxs", "scn", "vms", "vmu", "bif", "svslide", "czi")


@dataclass(frozen=True)
class Outcome:
    """What became of one slide. `tiles` counts those embedded now, and `cause` tells a failure."""

    slide: Path
    status: Literal["done", "already done", "failed"]
    tiles: int = 0
    cause: str = ""


def find_slides(folder: Path) -> list[Path]:
    return find_files(folder, EXTENSIONS)


def find_files(folder: Path, extensions: Collection[str]) -> list[Path]:
    """The visible files of those kinds under `folder`, at any depth and through links."""
    files, seen = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := Path(parent).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if name[0] != ".")
        visible = (name for name in names if name[0] != ".")
        files += [Path(parent, n) for n in visible if n.rpartition(".")[2].lower() in extensions]
    return sorted(files)


def feature_file(slide: str | Path, to: Path) -> Path:
    """Where the features of a slide go. Its path, its file's name or its id will do."""
    return to / f"{slide_id(str(slide))}.h5"


def is_prepared(slide: str | Path, to: Path, settings: Preparation) -> bool:
    """Whether `to` holds this slide's features. The slide's own file is not needed.

    Features that were made with other settings are an `InputError`.
    """
    if not (path := feature_file(slide, to)).exists():
        return False
    made = checked(path, settings)
    given = settings.listed_mpp(path.stem) or (settings.mpp if made.mpp_from == "mpp" else None)
    if given not in (None, made.mpp):
        raise InputError(
            f"{path} was made at {made.mpp:g} microns per pixel, not {given:g}. "
            "Delete it to remake it."
        )
    if isinstance(slide, Path) and slide.is_file() and stamp(slide)[0] != made.slide_bytes:
        raise InputError(f"{path} was made from another file than {slide}. Delete it to remake it.")
    return True


def check_folder(slides: Collection[str], to: Path, settings: Preparation) -> None:
    """Refuse a folder that holds features made otherwise, and settings whose files are wrong."""
    settings.identity()
    settings.check_mpp_table(slides)
    for path in find_files(to, FEATURE_EXTENSIONS):
        ours = path.parent == to and path.suffix == ".h5"
        if not ours and is_feature_file(SlideFiles(path.stem, path.name, str(path))):
            raise InputError(
                f"{path} holds features from another tool or run. Name another folder."
            )
    if first := min(to.glob("[!.]*.h5"), default=None):
        checked(first, settings)


def sort_out(
    slides: Sequence[Path], to: Path, settings: Preparation
) -> tuple[list[Outcome], list[Path]]:
    """The outcomes that are known without any work, and the slides that are left to embed."""
    names = Counter(slide_id(slide.name) for slide in slides)
    check_folder(names, to, settings)
    known, left = [], []
    for slide in slides:
        try:
            if names[slide_id(slide.name)] > 1:
                raise InputError(f"{slide} has the same name as another slide. Rename one.")
            if is_prepared(slide, to, settings):
                known.append(Outcome(slide, "already done"))
            else:
                left.append(slide)
        except InputError as error:
            known.append(Outcome(slide, "failed", cause=str(error)))
    return known, left


def prepare_slides(
    slides: Sequence[Path], to: Path, settings: Preparation, device: str = "cpu"
) -> Iterator[Outcome]:
    """Embed the slides that have no features in `to` yet, and yield an outcome for every slide.

    A fault of one slide is its outcome. A fault of the settings, the encoder or the folder is an
    `InputError`. The encoder is loaded when it is first needed, and kept for the next call.

    Args:
        device: `cpu`, `cuda` or `cuda:N`.
    """
    known, left = sort_out(slides, to, settings)
    yield from known
    if left:
        from milzoo.slides.embedding import embed_slides  # OpenSlide and SciPy are slow to import

        yield from embed_slides(left, to, settings, device)
