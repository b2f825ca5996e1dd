"""TCGA: a prepared folder, slides as GDC delivers them, or DSMIL's features. See docs/slides.md."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from pydantic import NonNegativeInt

from milzoo.cohorts import prepared
from milzoo.data import columns
from milzoo.data.cohort import Cohort
from milzoo.data.folder import FeatureFolder
from milzoo.data.ids import barcode, slide_id
from milzoo.data.labels import read_table_of
from milzoo.data.source import CohortSource, located
from milzoo.data.table import Table
from milzoo.data.walk import find_files
from milzoo.data.where import rows_where
from milzoo.data.workspace import Workspace
from milzoo.errors import InputError, MissingDataError, counted, some, unknown
from milzoo.slides import collection
from milzoo.slides.gdc import PROJECTS, find_projects
from milzoo.slides.prepare import find_slides
from milzoo.slides.settings import Preparation


class Options(prepared.Options):
    """A label table is taken as it is. `projects` and `diagnostic_only` choose where there is none.

    Attributes:
        projects: The classes. Slides of other projects are left out.
        diagnostic_only: Leave out frozen sections.
        prepare: How slides become tiles and features.
        crop: Train on random crops of this many pixels from the tiles, and not on features.
    """

    projects: tuple[str, ...] = PROJECTS
    diagnostic_only: bool = False
    prepare: Preparation = Preparation()
    crop: NonNegativeInt = 0


def load(options: Options, folder: Path, workspace: Workspace) -> Cohort:
    if wrong := [name for name in options.projects if name not in PROJECTS]:
        raise unknown("TCGA project", wrong[0], PROJECTS)
    folder = folder.absolute()
    keys = {key: value for key, value in options if key in CohortSource.model_fields}
    source: CohortSource = located(prepared.Options(**keys), folder)
    settings, slides = located(options.prepare, folder), collection.by_id(find_slides(folder))
    left_out: dict[str, list[str]] = {}
    if options.crop and not slides:
        raise MissingDataError(f"{folder} holds no slides, and this suite trains on their pixels.")
    if not source.labels.exists() and options.labels == Options().labels:
        source, left_out = _labelled(source, slides, options, folder, workspace)
    elif source.labels.exists() and options.projects != PROJECTS and not source.classes:
        _check_projects(source, options.projects)
    if slides and source.labels.exists():
        wanted = _listed(source, slides)
        if options.crop:
            from milzoo.slides.crops import load_crops  # OpenSlide and SciPy are slow to import

            source = source.model_copy(update={"bag": source.bag or "slide"})
            cohort = load_crops(wanted, slides, source, settings, options.crop, workspace)
            return _counting(cohort, left_out)
        collection.provide_features(wanted, slides, source, settings, workspace)
    cohort = prepared.load(prepared.Options(**dict(source)), folder, workspace)
    return collection.noted(
        _counting(cohort, left_out), collection.tiling_note(source.features, settings)
    )


def _labelled(
    source: CohortSource,
    slides: Mapping[str, Path],
    options: Options,
    folder: Path,
    workspace: Workspace,
) -> tuple[CohortSource, dict[str, list[str]]]:
    """`source` with a label table made from the download's own files, and the slides left out."""
    files = dict(slides)
    if not options.crop and collection.feature_ids(source.features):
        files = {
            f.id: source.features / f.name for f in FeatureFolder(source.features).slides
        } | files
    elif not slides:  # DSMIL's features lie anywhere in the folder
        files = {path.stem: path for path in find_files(folder, ["csv"])}
        source = source.model_copy(update={"features": folder})
    codes = {name: code for name in files if (code := barcode(name))}
    if not codes:
        raise MissingDataError(f"{folder} holds no TCGA slides, and no features of any.")
    projects = find_projects(folder, {name: files[name] for name in codes})
    tumours = [name for name, code in codes.items() if not code.normal]
    lost = [name for name in tumours if name not in projects]
    if lost and not source.drop:
        raise InputError(
            f"Nothing in {folder} gives the project of {counted(len(lost), 'slide')}: "
            f"{some(lost)}. Add GDC's sample sheet, or a labels.csv."
        )
    chosen = [name for name in tumours if projects.get(name) in options.projects]
    kept = [n for n in chosen if not options.diagnostic_only or "-DX" in n.upper()]
    if not kept:
        raise MissingDataError(f"{folder} holds no tumour slide of {some(options.projects)}.")
    left_out = {
        "normal tissue": [name for name, code in codes.items() if code.normal],
        "no known project": lost,
        "other projects": sorted(set(tumours).difference(lost, chosen)),
        "frozen tissue": sorted(set(chosen).difference(kept)),
    }
    rows = [{"slide_id": name, "label": projects[name]} for name in sorted(kept)]
    table = collection.write_table(rows, workspace.cache, (folder.resolve(), options))
    return source.model_copy(update={"labels": table}), left_out


def _counting(cohort: Cohort, left_out: Mapping[str, list[str]]) -> Cohort:
    reasons = dict(cohort.dropped) | {s: why for why, slides in left_out.items() for s in slides}
    notes = [f"Left out {counted(len(s), 'slide')} of {why}." for why, s in left_out.items() if s]
    return collection.noted(replace(cohort, dropped=tuple(sorted(reasons.items()))), *notes)


def _check_projects(source: CohortSource, projects: Collection[str]) -> None:
    """A table of another cohort is told before days of embedding, not after."""
    table = _chosen_rows(source, source.labels)
    column = table.find(source.label_column, columns.LABEL[:1])
    if column and (others := set(table[column]).intersection(PROJECTS).difference(projects)):
        raise InputError(
            f"{source.labels} has slides of {some(sorted(others))}, and this suite is about "
            f"{some(projects)}. Give a table of those alone with --labels."
        )


def _chosen_rows(source: CohortSource, path: Path) -> Table:
    """`load_cohort` will say if a condition is wrong."""
    table = read_table_of(source, path)
    return table.take(sorted(rows_where(table, source.where, external=True)))


def _listed(source: CohortSource, slides: Mapping[str, Path]) -> list[str]:
    """The slides that the cohort needs: all of them, if the labels are by patient."""
    names = []
    for path in filter(None, [source.slide_table or source.labels, source.test_labels]):
        table = _chosen_rows(source, path)
        column = table.find(source.slide_column, columns.SLIDE)
        names += list(map(slide_id, table[column]) if column else slides)
    return [
        name
        for name in dict.fromkeys(names)
        if not (source.tumour_only and (code := barcode(name)) and code.normal)
    ]
