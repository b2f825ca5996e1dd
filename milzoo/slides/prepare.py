"""Slides to feature files: `<to>/<slide>.h5` in TRIDENT's layout, and `<to>/thumbnails/`."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from milzoo.data.folder import SlideFiles
from milzoo.data.ids import FEATURE_EXTENSIONS, slide_id
from milzoo.data.readers import is_feature_file
from milzoo.data.walk import find_files
from milzoo.errors import InputError
from milzoo.files import stamp
from milzoo.slides.formats import main_file, search_slides
from milzoo.slides.outcome import Outcome, feature_file
from milzoo.slides.provenance import check_provenance
from milzoo.slides.settings import Preparation


def find_slides(folder: Path) -> list[Path]:
    return search_slides(folder).slides


def is_prepared(slide: str | Path, to: Path, settings: Preparation) -> bool:
    """Whether `to` holds this slide's features. The slide's own file is not needed.

    Features that were made with other settings are an `InputError`.
    """
    if not (path := feature_file(slide, to)).exists():
        return False
    made = check_provenance(path, settings)
    given = settings.listed_mpp(path.stem) or (settings.mpp if made.mpp_from == "mpp" else None)
    if given not in (None, made.mpp):
        raise InputError(
            f"{path} was made at {made.mpp:g} microns per pixel, not {given:g}. "
            "Delete it to remake it."
        )
    file = main_file(slide) if isinstance(slide, Path) else None
    if file and file.is_file() and stamp(file)[0] != made.slide_bytes:
        raise InputError(f"{path} was made from another file than {slide}. Delete it to remake it.")
    return True


def check_folder(slides: Collection[str], to: Path, settings: Preparation) -> None:
    """Refuse settings that cannot be used, and a folder whose features were made with others."""
    settings.identity()
    settings.check_mpp_table(slides)
    for path in find_files(to, FEATURE_EXTENSIONS):
        ours = path.parent == to and path.suffix == ".h5"
        if not ours and is_feature_file(SlideFiles(path.stem, path.name, str(path))):
            raise InputError(
                f"{path} holds features from another tool or run. Name another folder."
            )
    if first := min(to.glob("[!.]*.h5"), default=None):
        check_provenance(first, settings)


def check_slides(
    slides: Sequence[Path], to: Path, settings: Preparation
) -> tuple[list[Outcome], list[Path]]:
    """The outcomes of the slides that are done or refused, and the slides left to embed."""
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

    A bad slide gets the status `failed`. Bad settings, a bad encoder or a wrong folder raise an
    `InputError`. The encoder is loaded when it is first needed, and kept for the next call.

    Args:
        device: `cpu`, `cuda` for every GPU, or `cuda:N`.
    """
    known, left = check_slides(slides, to, settings)
    yield from known
    if left:
        from milzoo.slides.embedding import embed_slides  # torch and OpenSlide are slow to import

        yield from embed_slides(left, to, settings, device)
