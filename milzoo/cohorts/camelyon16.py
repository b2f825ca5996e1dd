"""CAMELYON16, from its bucket or from the challenge's first release. See its card."""

import re
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from milzoo.data import columns
from milzoo.data.cohort import Cohort
from milzoo.data.ids import slide_id
from milzoo.data.load import load_cohort
from milzoo.data.source import CohortSource, located
from milzoo.data.table import read_table, read_text
from milzoo.data.walk import find_files
from milzoo.data.workspace import Workspace
from milzoo.errors import InputError, counted, some
from milzoo.files import stamp
from milzoo.slides import collection
from milzoo.slides.collection import ChallengeOptions, noted
from milzoo.slides.froc import LesionFroc, locate_lesions
from milzoo.slides.placement import (
    MISPLACED,
    UNPLACED,
    LabelledStore,
    Marks,
    Squares,
    mark_tiles,
    tile_labels,
)
from milzoo.slides.prepare import find_slides

PARTLY_ANNOTATED = frozenset(
    f"tumor_{number:03}"
    for number in (10, 15, 18, 20, 25, 29, 33, 34, 44, 46, 51, 54, 55, 56, 67, 79, 85, 92, 95, 110)
) | {"test_114"}

# The organisers found tumour in the first, which became tumor_111. The second is a duplicate.
_WITHDRAWN = ("normal_086", "test_049")
_NAME = re.compile(r"(normal|tumor|test)_\d{3}", re.IGNORECASE)
_TABLES = ("evaluation/reference.csv", "testing/reference.csv", "reference.csv", "labels.csv")
_CLASSES = {"normal": "normal", "0": "normal", "tumor": "tumor", "tumour": "tumor", "1": "tumor"}


class Options(ChallengeOptions):
    """
    Attributes:
        min_share: A tile is tumour if more than this share of it is.
    """

    min_share: Annotated[float, Field(ge=0, lt=1)] = 0.0


def load(options: Options, folder: Path, workspace: Workspace) -> Cohort:
    labels = read_reference(options.table(folder, _TABLES))
    slides = collection.by_id(path for path in find_slides(folder) if _NAME.fullmatch(path.stem))
    ready = collection.feature_ids(folder / options.features.expanduser())
    # Releases differ in the case of their names, and the first has no table of training slides.
    spelt = {name.lower(): name for name in [*slides, *ready] if _NAME.fullmatch(name)}
    slides = {spelt[name.lower()]: path for name, path in slides.items()}
    labels = {name: name.partition("_")[0] for name in spelt if name[:4] != "test"} | labels
    rows = [
        {"slide_id": spelt.get(name, name), "label": label}
        | ({} if options.splits else {"split": "test" if name[:4] == "test" else "train"})
        for name, label in sorted(labels.items())
        if name not in _WITHDRAWN
    ]
    table = collection.write_table(rows, workspace.cache, (folder.resolve(), options))
    split = None if options.splits else "split"
    source = options.source(folder, table, negative_class="normal", split_column=split)
    settings = located(options.prepare, folder)
    wanted = [row["slide_id"] for row in rows]
    collection.provide_features(wanted, slides, source, settings, workspace)
    cohort = load_cohort(source, workspace.cache, workspace.only)
    tests = sum(bag.lower().startswith("test") for bag in cohort.bags)
    cohort = noted(
        cohort,
        collection.tiling_note(source.features, settings),
        f"These are {len(cohort.bags) - tests} training and {tests} test slides, where the "
        "challenge has 270 and 129." * ((len(cohort.bags), tests) != (399, 129)),
    )
    return _annotated(cohort, folder, source, options.min_share, workspace.cache)


def read_reference(path: Path) -> dict[str, str]:
    """Each slide's class, by its name in lower case. The first release's table has no header."""
    headless = _NAME.match(read_text(path).lstrip('" \n'))
    table = read_table(path, columns.SLIDE, ["image", "type", "-", "-"] if headless else None)
    names = table[table.find(None, columns.SLIDE) or "image"]
    classes = table[table.find(None, ["type", "label"]) or "type"]
    labels: dict[str, str] = {}
    for line, name, label in zip(table.lines, map(slide_id, names), classes, strict=True):
        if not _NAME.fullmatch(name) or label.lower() not in _CLASSES:
            raise InputError(
                f"{path}, row {line}: '{name}', '{label}' is not a CAMELYON16 slide such as "
                "test_001, with Normal or Tumor."
            )
        if labels.setdefault(name.lower(), _CLASSES[label.lower()]) != _CLASSES[label.lower()]:
            raise InputError(f"{path} lists {name} as both Normal and Tumor.")
    return labels


def _annotated(
    cohort: Cohort, folder: Path, source: CohortSource, min_share: float, cache: Path
) -> Cohort:
    files = dict(_annotation_files(folder))
    if not files:
        return noted(cohort, "No annotations were found, so there is no lesion FROC.")
    tumours = {bag.lower() for bag, label in zip(cohort.bags, cohort.labels, strict=True) if label}
    unknown = (tumours & PARTLY_ANNOTATED) | (tumours - files.keys())

    def mark(slide: str, tiles: Squares) -> Marks:
        name = slide.lower()
        shares, under = np.zeros(len(tiles.corners)), np.zeros(len(tiles.corners), np.int64)
        lesions = 0
        if name in unknown:
            shares[:], lesions = np.nan, -1
        elif name in tumours:
            from milzoo.slides.annotations import read_tumour, tile_shares  # Shapely is slow

            xml = files[name][1]
            tumour = read_tumour(xml.read_bytes(), str(xml))
            shares = tile_shares(tumour, tiles.corners, tiles.side)
            under, lesions = locate_lesions(tumour, tiles.corners + tiles.side / 2)
        return {"shares": shares, "under": under.astype(np.int16), "lesions": np.array([lesions])}

    stamps = [(name, name in files and stamp(files[name][0])) for name in sorted(tumours)]
    if not (marks := mark_tiles(cohort, source, cache, stamps, mark)):
        return noted(cohort, f"{UNPLACED}, so the annotations are not used.")
    # Whole numbers in another unit, or y before x, would give tile labels that mean nothing.
    touched = np.logical_or.reduceat(marks["shares"] > 0, cohort.store.offsets[:-1])
    outlined = touched[marks["lesions"] > 0]
    if outlined.sum() < len(outlined) / 2:
        return noted(cohort, f"{MISPLACED}, and the annotations are not used.")
    store = LabelledStore(cohort.store.folder, tile_labels(marks["shares"], min_share))
    froc = LesionFroc(cohort.store, marks["under"], marks["lesions"])
    return noted(
        replace(cohort, store=store, tile_metrics=froc),
        f"Tile AUC and FROC leave out {counted(len(unknown), 'slide')} with tumour that is not "
        f"fully annotated: {some(sorted(unknown))}." * bool(unknown),
    )


def _annotation_files(folder: Path) -> Iterator[tuple[str, tuple[Path, Path | zipfile.Path]]]:
    """Each slide's XML and the file that holds it. The first release keeps them in archives."""
    archives = [path for path in find_files(folder, ["zip"]) if path.stem == "lesion_annotations"]
    for archive in archives:
        try:
            opened = zipfile.ZipFile(archive)
        except zipfile.BadZipFile as error:
            raise InputError(f"{archive} is damaged. Download it again.") from error
        for name in opened.namelist():
            if name.endswith(".xml"):
                yield Path(name).stem.lower(), (archive, zipfile.Path(opened, name))
    for path in find_files(folder, ["xml"]):
        if _NAME.fullmatch(path.stem):
            yield path.stem.lower(), (path, path)
