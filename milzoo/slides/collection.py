"""Shared by the data sets of whole slides: making a cohort from slides or from ready features."""

import csv
import io
import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import xxhash
from pydantic import BaseModel, ConfigDict

from milzoo.data.cohort import Cohort
from milzoo.data.folder import FeatureFolder
from milzoo.data.ids import slide_id
from milzoo.data.source import CohortSource, located
from milzoo.data.workspace import Workspace
from milzoo.errors import InputError, MissingDataError, counted, some
from milzoo.files import write_file
from milzoo.slides.outcome import Outcome, feature_file
from milzoo.slides.prepare import check_slides, prepare_slides
from milzoo.slides.provenance import Provenance, UnreadableFeatures, check_provenance
from milzoo.slides.settings import Preparation

log = logging.getLogger(__name__)


class ChallengeOptions(BaseModel):
    """The keys of a data set that brings its own table. They mean what `CohortSource`'s do.

    Relative paths start from the data folder.

    Attributes:
        labels: The organisers' table, if it is not in its usual place.
        prepare: How slides become features.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    features: Path = Path("features")
    labels: Path | None = None
    patches: Path | None = None
    splits: Path | None = None
    drop: bool = False
    encoder: str | None = None
    prepare: Preparation = Preparation()

    def table(self, folder: Path, usual: Sequence[str]) -> Path:
        paths = [folder / name for name in ([self.labels.expanduser()] if self.labels else usual)]
        if not (found := next(filter(Path.is_file, paths), None)):
            raise MissingDataError(f"Not found: {paths[0]}.")
        return found

    def source(self, folder: Path, labels: Path, **classes: object) -> CohortSource:
        given = {key: value for key, value in self if key in CohortSource.model_fields}
        return located(CohortSource.model_validate(given | {"labels": labels} | classes), folder)


def by_id(slides: Iterable[Path]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for slide in slides:
        first = found.setdefault(slide_id(slide.name), slide)
        if first.resolve() != slide.resolve():
            raise InputError(f"{first} and {slide} are two slides of one name. Remove one.")
    return found


def feature_ids(features: Path) -> list[str]:
    """The slides that have a feature file."""
    return [files.id for files in FeatureFolder(features).slides] if _entries(features) else []


def write_table(rows: Sequence[Mapping[str, object]], cache: Path, owner: object) -> Path:
    """Hand a data set's own labels to `load_cohort`, as a table in the cache."""
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    path = cache / "tables" / f"{xxhash.xxh3_64_hexdigest(repr(owner).encode())}.csv"
    write_file(path, text.getvalue())
    return path.absolute()  # a relative one would be looked for in the data folder


def provide_features(
    wanted: Collection[str],
    slides: Mapping[str, Path],
    source: CohortSource,
    settings: Preparation,
    workspace: Workspace,
) -> None:
    """Embed the `wanted` slides into `source.features`, unless another tool has filled it."""
    to, here = source.features, [slides[name] for name in wanted if name in slides]
    if not here and not _entries(to):
        raise MissingDataError(f"Found no slides, and no features in {to}.")
    if not here:
        return
    if _entries(to) and not _first_prepared(to):
        log.info("%s holds features from another tool, so no slide is embedded.", to)
        return
    if source.encoder:
        raise InputError(
            "--encoder only names the maker of ready features. To embed the slides with another, "
            f"use --set data.prepare.encoder={source.encoder}."
        )
    known, left = check_slides(here, to, settings)
    if clashes := [outcome.cause for outcome in known if outcome.status == "failed"]:
        raise InputError("\n".join(clashes[:10]))
    absent = [name for name in wanted if name not in slides and not feature_file(name, to).exists()]
    outcomes = prepare_slides(left, to, settings, workspace.device)
    run_preparation(outcomes, len(left), absent, source.drop, workspace)


def run_preparation(
    outcomes: Iterable[Outcome], total: int, absent: Sequence[str], drop: bool, workspace: Workspace
) -> None:
    """Prepare the slides by consuming `outcomes`. Failures stop the run after all have been tried.

    Args:
        absent: Labelled slides with no file. They stop the run before any slide is prepared.
    """
    if not total:
        return
    if absent and not drop:
        raise InputError(
            f"The labels list {counted(len(absent), 'slide')} with no file: {some(absent)}. "
            "Finish the download, or add --drop to go on without."
        )
    if not workspace.may_embed:
        raise InputError(
            f"{counted(total, 'slide')} must be prepared first. `bench run` does that."
        )
    log.info("Preparing %s.", counted(total, "slide"))
    failed = []
    for number, outcome in enumerate(outcomes, 1):
        result = outcome.cause or f"{outcome.slide.name}, {counted(outcome.tiles, 'tile')}"
        log.info("Slide %d of %d: %s", number, total, result)
        if outcome.status == "failed":
            failed.append(f"- {outcome.cause}")
    if failed and not drop:
        heading = f"{counted(len(failed), 'slide')} failed. To go on without, add --drop."
        raise InputError("\n".join([heading, *failed[:20]]))


def noted(cohort: Cohort, *notes: str) -> Cohort:
    return replace(cohort, notes=(*cohort.notes, *filter(None, notes)))


def tiling_note(features: Path, settings: Preparation) -> str:
    """How the tiles were really cut, for the leaderboard. Empty for another tool's features."""
    if not (first := _first_prepared(features)):
        return ""
    path, made = first
    if settings.model_fields_set:
        try:
            check_provenance(path, settings)
        except InputError:
            log.warning("The features in %s were not made as data.prepare asks.", features)
    tile, magnification, overlap = (made.settings[k] for k in ("tile", "magnification", "overlap"))
    shared = f", overlapping by {overlap}" if overlap else ""
    return f"The tiles are {tile} pixels at {magnification:g}x{shared}."


def _entries(features: Path) -> bool:
    return any(path.name != "thumbnails" for path in features.glob("[!.]*"))


def _first_prepared(features: Path) -> tuple[Path, Provenance] | None:
    for path in sorted(features.glob("[!.]*.h5")):
        with suppress(UnreadableFeatures):  # `load_cohort` reports it, along with all other faults
            made = Provenance.read(path)
            return (path, made) if made else None
    return None
