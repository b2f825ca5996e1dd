"""The work of `prepare`. Threads find and read tiles while the encoder runs on earlier ones."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import h5py
import numpy as np
from loky import cpu_count

from milzoo.errors import InputError
from milzoo.files import replacing, stamp
from milzoo.slides.image import Pixels, SlideImage
from milzoo.slides.prepare import Outcome, feature_file
from milzoo.slides.provenance import Provenance
from milzoo.slides.settings import Preparation
from milzoo.slides.tiling import Tiling, find_tiles

if TYPE_CHECKING:
    from milzoo.slides.encoder import Encoder

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def embed_slides(
    slides: Sequence[Path], to: Path, settings: Preparation, device: str
) -> Iterator[Outcome]:
    def tile(slide: Path) -> Tiling:
        return tile_slide(slide, to / "thumbnails", settings)

    with closing(ahead(tile, slides, threads=1)) as tilings:
        for slide, tiling in zip(slides, tilings, strict=True):
            # Outside the `try`, because an encoder that does not load is no fault of the slide.
            if not isinstance(tiling.exception(), InputError):
                encoder = _encoder(settings.model_dump_json(), repr(settings.identity()), device)
            try:
                _write_features(slide, tiling.result(), feature_file(slide, to), settings, encoder)
            except InputError as error:
                yield Outcome(slide, "failed", cause=str(error))
            else:
                yield Outcome(slide, "done", len(tiling.result().coords))


def tile_slide(slide: Path, thumbnails: Path, settings: Preparation) -> Tiling:
    """Find a slide's tiles and save a picture of them. A slide with none is an error."""
    with SlideImage(slide) as image:
        tiling = find_tiles(image, settings)
    picture = feature_file(slide, thumbnails).with_suffix(".jpg")
    with replacing(picture) as scratch:
        tiling.picture().save(scratch, "JPEG", quality=85)
    if not len(tiling.coords):
        raise InputError(f"{slide} has no tile with enough tissue. Look at {picture}.")
    return tiling


def ahead(
    work: Callable[[_Item], _Result], items: Iterable[_Item], threads: int
) -> Generator[Future[_Result], None, None]:
    """The work on each item, in order. Only `threads` results are ever waiting to be taken."""
    pool = ThreadPoolExecutor(threads)
    waiting: deque[Future[_Result]] = deque()
    try:
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > threads:
                yield waiting.popleft()
        yield from waiting
    finally:
        pool.shutdown(cancel_futures=True)


def reader_threads() -> int:
    return min(16, cpu_count())


@lru_cache(maxsize=1)
def _encoder(settings: str, _identity: str, device: str) -> Encoder:
    from milzoo.slides.encoder import Encoder

    return Encoder(Preparation.model_validate_json(settings), device)


def _write_features(
    slide: Path, tiling: Tiling, path: Path, settings: Preparation, encoder: Encoder
) -> None:
    def read(start: int) -> Pixels:
        corners = tiling.coords[start : start + encoder.batch].tolist()
        return np.stack([image.square(x, y, tiling.side, encoder.side) for x, y in corners])

    starts = range(0, len(tiling.coords), encoder.batch)
    identity = settings.identity()
    with (
        replacing(path) as scratch,
        h5py.File(scratch, "w") as file,
        SlideImage(slide) as image,
        closing(ahead(read, starts, reader_threads())) as batches,
    ):
        for start, batch in zip(starts, batches, strict=True):
            rows = encoder(batch.result()).numpy()
            if not np.isfinite(rows).all():
                raise InputError(f"The encoder gives NaN or infinite features on {slide}.")
            if not start:
                features = file.create_dataset(
                    "features", (len(tiling.coords), rows.shape[1]), "f4"
                )
            features[start : start + len(rows)] = rows
        # TRIDENT states the folder too. Ours is left blank, since feature files get passed around.
        names = {"name": path.stem, "savetodir": ""}
        local = f" ({settings.weights.name})" if settings.weights else ""
        features.attrs.update(names | {"encoder": identity["encoder"] + local})
        file.create_dataset("coords", data=tiling.coords).attrs.update(
            patch_size=settings.tile,
            patch_size_level0=tiling.side,
            level0_magnification=_whole(tiling.magnification),
            target_magnification=_whole(settings.magnification),
            overlap=settings.overlap,
            level0_width=image.size[0],
            level0_height=image.size[1],
            **names,
        )
        made = Provenance(identity, encoder.precision, tiling.mpp, tiling.mpp_from, stamp(slide)[0])
        file.attrs["milzoo"] = made.dump()


def _whole(number: float) -> float:
    return int(number) if float(number).is_integer() else number
