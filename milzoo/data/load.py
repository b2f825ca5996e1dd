"""The ways in: feature files with a label table, feature files alone, or arrays in memory."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from math import isnan
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from milzoo.data.assemble import assemble
from milzoo.data.cache import survey_files
from milzoo.data.classes import ClassOptions, class_name
from milzoo.data.cohort import Cohort
from milzoo.data.findings import Findings, Flaw, Unusable
from milzoo.data.folder import FeatureFolder, SlideFiles
from milzoo.data.ids import barcode
from milzoo.data.labels import Entry, Sheet, read_sheet
from milzoo.data.packing import Packer
from milzoo.data.readers import SlideArrays, as_array, is_feature_file, read_slide
from milzoo.data.source import CohortSource
from milzoo.data.splits import Listing, from_column, read_splits, split_columns
from milzoo.data.store import FeatureStore
from milzoo.data.survey import Survey, compare_slides, shaped, survey
from milzoo.data.table import clean
from milzoo.errors import InputError, counted, some

# These change how a cohort is trained on, but not which tiles its store holds.
_NOT_STORED = {"splits", "split_column", "ordered", "positive_class", "negative_class", "encoder"}


def load_cohort(source: CohortSource, cache: Path) -> Cohort:
    """Read and check a cohort. Its store is built under `cache`, or reused from there."""
    findings = Findings(source.drop)
    folder = FeatureFolder(source.features, source.patches)
    sheet = read_sheet(source, source.labels, source.slide_table, folder, findings)
    sheets = [(sheet, folder)]
    if source.test_labels:
        if source.test_features:
            folder = FeatureFolder(source.test_features)
        external = read_sheet(source, source.test_labels, None, folder, findings)
        sheets.append((external, folder))
        listings = _external_split(source, sheet, external, findings)
    elif source.test_features:
        raise InputError("--test-features needs --test-labels, the labels of those slides.")
    else:
        listings = _given_splits(source, sheet, findings)

    entries = {entry.id: entry for each, _ in sheets for entry in each.entries}
    if spare := {slide for each, _ in sheets for slide in each.spare}.difference(entries):
        unused = counted(len(spare), "feature file")
        findings.notes.append(f"Not used: {unused} with no row in the label table.")
    if source.tumour_only:
        normal = [slide for slide in entries if (code := barcode(slide)) and code.normal]
        for slide in normal:
            del entries[slide]
        if normal:
            findings.notes.append(f"Left out {counted(len(normal), 'slide')} of normal tissue.")
    files = {slide: found for each, _ in sheets for slide, found in each.files.items()}
    surveys: dict[str, Survey] = {}
    for each, its_folder in sheets:
        surveys |= survey_files(cache, its_folder.root, each.files.values())
    names = {slide: found.name for slide, found in files.items()}
    owner = [
        str(value.resolve() if isinstance(value, Path) else value)
        for key, value in source
        if key not in _NOT_STORED
    ]
    return assemble(
        entries.values(),
        Packer(surveys, partial(_read_unchanged, files), cache, owner, source.pitch),
        _task(
            source.classes,
            source.ordered,
            source.positive_class,
            source.negative_class,
            sheet.label_column,
        ),
        listings,
        findings,
        by_patient=source.bag == "patient",
        needs_sites=source.site_column is not None,
        encoder=compare_slides(surveys, names, source.encoder, findings),
    )


class Placement(NamedTuple):
    """Where a slide's tiles lie, in the units of its own file and in the order of its rows.

    Attributes:
        tile: The side of a tile, if the files state it.
        step: The distance between neighbouring tiles, if they lie on a grid.
        centred: Whether `coords` are the tiles' centres and not their top-left corners.
    """

    coords: NDArray[Any]
    tile: float | None
    step: float | None
    centred: bool


@dataclass(frozen=True, eq=False)
class Slides:
    """Unlabelled slides, sorted by id: slide `ids[i]` is bag `i` of `store`."""

    ids: tuple[str, ...]
    store: FeatureStore
    encoder: str | None
    notes: tuple[str, ...]
    files: Mapping[str, SlideFiles]
    steps: Mapping[str, float]
    with_coords: frozenset[str]
    made_with: Mapping[str, str] = field(default_factory=dict)

    def placement(self, slide: str) -> Placement | None:
        """Read a slide's own coordinates again. `None` if it has none."""
        read = shaped(read_slide(self.files[slide])) if slide in self.with_coords else None
        if read is None or read.coords is None:
            return None
        return Placement(read.coords, read.tile, self.steps.get(slide), read.centred)


def load_slides(
    features: Path,
    cache: Path,
    pitch: float | None = None,
    *,
    own_pitch: float | None = None,
    patches: Path | None = None,
    encoder: str | None = None,
    drop: bool = False,
) -> Slides:
    """Read and check every slide under `features`, to apply a trained model to them.

    Args:
        pitch: The `store.pitch` that the model was trained with.
        own_pitch: `CohortSource.pitch`, for these files. The other options are as there, too.
    """
    findings = Findings(drop)
    folder = FeatureFolder(features, patches)
    files: dict[str, SlideFiles] = {}
    for found in filter(is_feature_file, folder.slides):
        if (first := files.setdefault(found.id, found)) is not found:
            findings.flag(found.id, Flaw.MANY_FILES, f"{first.name}, {found.name}")
    surveys = survey_files(cache, features, files.values())
    names = {slide: found.name for slide, found in files.items()}
    encoder = compare_slides(surveys, names, encoder, findings)
    if not (ids := sorted(filter(findings.keeps, files))):
        findings.errors.append(f"{features} holds no usable feature file.")
    findings.settle()
    owner = [str(features.resolve()), pitch, own_pitch]
    packer = Packer(surveys, partial(_read_unchanged, files), cache, owner, own_pitch, pitch)
    steps, notes = packer.steps(ids)
    store = packer.store([[slide] for slide in ids], steps)
    with_coords = frozenset(slide for slide in ids if surveys[slide].has_coords)
    return Slides(tuple(ids), store, encoder, (*findings.notes, *notes), files, steps, with_coords)


def cohort_from_arrays(
    bags: Iterable[Any],
    labels: Iterable[object] | None,
    cache: Path,
    *,
    ids: Iterable[object] | None = None,
    patients: Iterable[object] | None = None,
    sites: Iterable[object] | None = None,
    coords: Iterable[Any] | None = None,
    pitch: float | None = None,
    tile_labels: Iterable[Any] | None = None,
    parts: Iterable[object] | None = None,
    classes: Iterable[object] | None = None,
    ordered: bool = False,
    positive_class: object = None,
    negative_class: object = None,
) -> Cohort:
    """A cohort from one (tiles, width) array or tensor per bag, checked as files are.

    Bags are sorted by `ids`, which default to their positions. `parts` says train, val or test for
    each bag, or numbers its fold. The other options are those of `CohortSource`.
    """
    features = list(bags)
    if pitch is not None and not 0 < pitch < float("inf"):
        raise InputError(f"The pitch must be positive, not {pitch}.")

    def per_bag(name: str, values: Iterable[Any] | None) -> list[Any]:
        listed = [None] * len(features) if values is None else list(values)
        if len(listed) != len(features):
            raise InputError(f"There are {len(features)} bags but {name} for {len(listed)}.")
        return listed

    def texts(name: str, values: Iterable[object] | None) -> list[Any]:
        return per_bag(name, None if values is None else map(_text, values))

    digits = len(str(len(features) - 1))
    names = texts("ids", [f"{n:0{digits}}" for n in range(len(features))] if ids is None else ids)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Each bag needs an id of its own, but these repeat: {some(repeated)}.")
    extras = per_bag("coords", coords), per_bag("tile labels", tile_labels)
    arrays = dict(zip(names, zip(features, *extras, strict=True), strict=True))

    def read(name: str) -> SlideArrays:
        tiles, xy, marks = arrays[name]
        try:
            optional = [None if values is None else as_array(values) for values in (xy, marks)]
            return SlideArrays(as_array(tiles), optional[0], optional[1])
        except ValueError as error:
            raise Unusable(Flaw.SHAPE, "rows of different lengths") from error

    findings = Findings(drop=None)
    surveys = {name: survey(partial(read, name)) for name in names}
    compare_slides(surveys, {}, None, findings)
    named = map(class_name, texts("labels", labels))
    return assemble(
        map(Entry, names, named, texts("patients", patients), texts("sites", sites)),
        Packer(surveys, read, cache, own_pitch=None if pitch is None else float(pitch)),
        _task(classes, ordered, positive_class, negative_class),
        []
        if parts is None
        else from_column("`parts`", texts("parts", parts), [[n] for n in names]),
        findings,
    )


def _given_splits(source: CohortSource, sheet: Sheet, findings: Findings) -> list[Listing]:
    table = sheet.table
    try:
        if source.splits:
            return read_splits(source.splits, source.split_column)
        if source.split_column:
            chosen = [table.column(source.split_column)]
        elif chosen := split_columns(table):
            findings.notes.append(f"The splits are the label table's: {some(chosen)}.")
        return [
            listing
            for name in chosen
            for listing in from_column(
                f"Column '{name}' of {table.path}", table[name], sheet.slides
            )
        ]
    except InputError as error:  # told with the cohort's other problems
        findings.errors.append(str(error))
        return []


def _external_split(
    source: CohortSource, internal: Sheet, external: Sheet, findings: Findings
) -> list[Listing]:
    if source.splits or source.split_column:
        findings.errors.append(
            "Give either ready splits or --test-labels: each sets the test part."
        )
    trained = {entry.label for entry in internal.entries}
    tested = {
        entry.label for entry in external.entries if not ClassOptions().is_missing(entry.label)
    }
    if tested - trained:
        findings.errors.append(
            f"{external.table.path} has classes that {internal.table.path} lacks: "
            f"{some(sorted(tested - trained))}. Use the same names in both."
        )
    findings.notes.append("The test part is an external cohort.")
    train, test = ([entry.id for entry in sheet.entries] for sheet in (internal, external))
    return [Listing(f"The split against {external.table.path}", {"train": train, "test": test})]


def _read_unchanged(files: Mapping[str, SlideFiles], slide: str) -> SlideArrays:
    """Read a slide that was surveyed. A store must not hold tiles that were never checked."""
    read = read_slide(files[slide])
    if files[slide].stamp() != files[slide].signature:
        raise Unusable(Flaw.UNFINISHED)
    return read


def _task(
    classes: Iterable[object] | None,
    ordered: bool,
    positive: object,
    negative: object,
    column: str = "",
) -> ClassOptions:
    def name(value: object) -> str:
        return class_name(_text(value))

    listed = None if classes is None else tuple(map(name, classes))
    return ClassOptions(listed, ordered, name(positive) or None, name(negative) or None, column)


def _text(value: Any) -> str:
    """A value from a list, array, tensor or Series as a table would hold it."""
    value = value.item() if hasattr(value, "item") else value
    return "" if value is None or (isinstance(value, float) and isnan(value)) else clean(str(value))
