"""The ways in: feature files with a label table, feature files alone, or arrays in memory."""

import gc
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from milzoo.data.arrays import cohort_from_arrays
from milzoo.data.assemble import assemble, stored_order, unused_coords_note
from milzoo.data.cache import surveyed
from milzoo.data.cohort import Cohort
from milzoo.data.findings import Findings, Flaw
from milzoo.data.folder import FeatureFolder, SlideFiles
from milzoo.data.labels import LabelTable, read_label_table
from milzoo.data.packing import Packer
from milzoo.data.readers import is_feature_file, read_slide
from milzoo.data.records import read_records
from milzoo.data.source import CohortSource
from milzoo.data.splits import external_split, ready_splits
from milzoo.data.store import FeatureStore
from milzoo.data.survey import compare_slides, shaped
from milzoo.data.targets import label_reader, target_columns, with_patho_bench
from milzoo.data.unnamed_patients import unnamed_patients
from milzoo.data.where import where_columns
from milzoo.errors import InputError, counted
from milzoo.tasks.reading import NoLabel

__all__ = ["Placement", "Slides", "cohort_from_arrays", "load_cohort", "load_slides"]

# These change how a cohort is trained on, but not which tiles its store holds.
_NOT_STORED = {"splits", "split_column", "val_as_test", "encoder"}
_NOT_STORED |= {"ordered", "positive_class", "negative_class"}
_TARGET = {"label_column", "time_column", "event_column", "censored_column", "task", "classes"}


@contextmanager
def _collecting_only_new_objects() -> Iterator[None]:
    """Or the garbage collector searches all of torch's objects again every few thousand slides."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


@_collecting_only_new_objects()
def load_cohort(
    source: CohortSource, cache: Path, only: Collection[str] | None = None, share: bool = False
) -> Cohort:
    """Read and check a cohort. Its store is built under `cache`, or reused from there.

    Args:
        only: See `Workspace`.
        share: Whether the store may be a view of one that other targets use too. Its bags then
            need not fill the arrays.
    """
    findings = Findings(source.drop, cache)
    source = with_patho_bench(source, findings.notes)
    tables = _read_tables(source, findings)
    targets = [target_columns(source, each, findings.notes) for each in tables]
    reader = label_reader(source, targets[0])
    records, patients = read_records(tables, targets, reader, source, findings)
    labelled = [record for record in records if not isinstance(record.label, NoLabel)]
    split_columns: list[str] = []
    if source.test_labels:
        splits = external_split(source, tables, labelled, reader, findings)
    else:
        splits, split_columns = ready_splits(source, tables[0], findings)
    if not source.patient_column:
        used = [*split_columns, *(name for target in targets for name in target.values())]
        used += [
            name for each in tables for name in each.table.matching(where_columns(source.where))
        ]
        findings.errors += unnamed_patients(tables, labelled, used)

    all_targets = share and source.skip_unlabelled
    needed = {record.id for record in records if all_targets or record.id not in findings.skipped}
    found = {
        slide: (each.folder.root, files)
        for each in tables
        for slide, files in each.files.items()
        if slide in needed and slide not in each.unwanted
    }
    in_order = [found[s] for s in stored_order(records, reader, source.bag) if s in found]
    owner = [
        (key, str(value.resolve() if isinstance(value, Path) else value))
        for key, value in source
        if value and key not in _NOT_STORED and not (all_targets and key in _TARGET)
    ]
    owner += [("only", "")] * (only is not None and not share)
    with _checked(in_order, cache, owner, source.pitch) as packer:
        ours = {s: facts for s, facts in packer.surveys.items() if s not in findings.skipped}
        names = {slide: files.name for slide, (_, files) in found.items()}
        features = compare_slides(ours, names, source.encoder, findings)
        sound = [s for s, f in packer.surveys.items() if all_targets and f.width == features.width]
        cohort = assemble(
            records,
            reader,
            packer,
            splits,
            findings,
            bag=source.bag,
            only=only,
            shared=sound if share else None,
        )
    roles = {
        "slide": tables[0].slide_column,
        **targets[0],
        "patient": "', '".join(patients.columns),
    }
    roles |= {"site": tables[0].site_column, "split": "', '".join(split_columns[:1])}
    return replace(
        cohort,
        encoder=features.encoder,
        made_with=features.made_with,
        columns={role: name for role, name in roles.items() if name},
    )


class Placement(NamedTuple):
    """Where a slide's tiles lie, in the units of its own file and in the order of its rows.

    Attributes:
        tile: The side of a tile, if the files state it.
        step: The distance between neighbouring tiles, if they lie on a grid.
        centred: Whether `coords` are the tiles' centres and not their top-left corners.
        in_pixels: False if the files show that `coords` are not level-0 pixels.
    """

    coords: NDArray[Any]
    tile: float | None
    step: float | None
    centred: bool
    in_pixels: bool = True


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
        return Placement(
            read.coords, read.tile, self.steps.get(slide), read.centred, read.in_pixels
        )


@_collecting_only_new_objects()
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
    findings = Findings(drop, cache)
    folder = FeatureFolder(features, patches, encoder)
    files: dict[str, SlideFiles] = {}
    for found in filter(is_feature_file, folder.slides):
        if (first := files.setdefault(found.id, found)) is not found:
            findings.flag(found.id, Flaw.MANY_FILES, f"{first.name}, {found.name}")
    owner = [str(features.resolve()), pitch, own_pitch]
    in_order = [(features, files[slide]) for slide in sorted(files)]
    with _checked(in_order, cache, owner, own_pitch, pitch) as packer:
        names = {slide: found.name for slide, found in files.items()}
        made = compare_slides(packer.surveys, names, encoder, findings)
        if not (ids := sorted(filter(findings.keeps, files))):
            findings.errors.append(f"{features} holds no usable feature file.")
        findings.settle()
        steps, no_coords = packer.steps(ids)
        store = packer.store([[slide] for slide in ids], steps)
    with_coords = frozenset(slide for slide in ids if packer.surveys[slide].has_coords)
    notes = (*findings.notes, *unused_coords_note(no_coords))
    return Slides(tuple(ids), store, made.encoder, notes, files, steps, with_coords, made.made_with)


def _read_tables(source: CohortSource, findings: Findings) -> Sequence[LabelTable]:
    """The label table, and the external test table if there is one."""
    folder = FeatureFolder(source.features, source.patches, source.encoder)
    tables = [read_label_table(source, folder, findings)]
    if source.test_labels:
        folder = (
            FeatureFolder(source.test_features, None, source.encoder)
            if source.test_features
            else folder
        )
        tables.append(read_label_table(source, folder, findings, external=True))
    elif source.test_features:
        raise InputError("--test-features needs --test-labels, the labels of those slides.")
    named = source.patient_column
    if named and not source.by_slide and not any(each.table.matching([named]) for each in tables):
        tables[0].table.column(named)  # raises
    wanted = {slide for each in tables for slide in each.slides if slide not in each.unwanted}
    unwanted = {s: why for each in tables for s, why in each.unwanted.items() if s not in wanted}
    for reason in sorted(set(unwanted.values())):
        findings.skip((slide for slide in unwanted if unwanted[slide] == reason), reason)
    if spare := {slide for each in tables for slide in each.spare}.difference(wanted, unwanted):
        findings.skip(spare, "with no row in the label table", note=False)
        unused = counted(len(spare), "feature file")
        findings.notes.append(f"Not used: {unused} with no row in the label table.")
    return tables


@contextmanager
def _checked(
    slides: Sequence[tuple[Path, SlideFiles]],
    cache: Path,
    owner: object,
    own_pitch: float | None,
    pitch: float | None = None,
) -> Iterator[Packer]:
    """A packer of the `slides`, for use within the block. See `surveyed` and `Packer`."""
    files = {found.id: found for _, found in slides}
    with surveyed(cache, slides) as (surveys, draft):
        yield Packer(
            surveys,
            lambda slide: read_slide(files[slide]),
            cache,
            owner,
            own_pitch,
            pitch,
            draft,
            changed=lambda slide: files[slide].stamp() != files[slide].signature,
        )
