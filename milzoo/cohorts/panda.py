"""PANDA, as Kaggle delivers it. See its card."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from milzoo.data import columns
from milzoo.data.cohort import Cohort
from milzoo.data.ids import RESPELT, near_misses, slide_id
from milzoo.data.load import load_cohort
from milzoo.data.patients import linked
from milzoo.data.source import CohortSource, located
from milzoo.data.table import read_table
from milzoo.data.workspace import Workspace
from milzoo.errors import InputError, counted, some
from milzoo.files import stamp
from milzoo.slides import collection
from milzoo.slides.collection import ChallengeOptions, noted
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
from milzoo.tasks.classification.labels import class_name

_BLANK = "3790f55cad63053e956fb73027179707"
_CENTRES = ("radboud", "karolinska")
_PATTERNS = (3, 4, 5)  # also their values in Radboud's masks


class Options(ChallengeOptions):
    """
    Attributes:
        pattern: Ask whether a Radboud slide has this Gleason pattern. By default, ask for the
            ISUP grade of both centres' slides.
        groups: A table of `image_id` and `group_id`. A group's slides stay in one set.
        min_share: A tile has the pattern if more than this share of it does.
    """

    pattern: Literal[3, 4, 5] | None = None
    groups: Path | None = None
    min_share: Annotated[float, Field(ge=0, lt=1)] = 0.05


def load(options: Options, folder: Path, workspace: Workspace) -> Cohort:
    rows = read_labels(options.table(folder, ["train.csv", "labels.csv"]), options.pattern)
    blank = [row for row in rows if row["slide_id"] == _BLANK]
    rows = [row for row in rows if row not in blank]
    if options.groups:
        groups = read_groups(folder / options.groups.expanduser(), [r["slide_id"] for r in rows])
        rows = [row | {"patient_id": groups[row["slide_id"]]} for row in rows]
    table = collection.write_table(rows, workspace.cache, (folder.resolve(), options))
    task = {"negative_class": "other"} if options.pattern else {"ordered": True}
    source = options.source(folder, table, **task)
    settings = located(options.prepare, folder)
    files = collection.by_id(find_slides(folder))
    collection.provide_features([r["slide_id"] for r in rows], files, source, settings, workspace)
    cohort = noted(
        load_cohort(source, workspace.cache, workspace.only),
        collection.tiling_note(source.features, settings),
        f"Left out the blank slide {_BLANK}." * bool(blank),
        "PANDA names no patients. Each group of near-duplicate slides stands in for one."
        if options.groups
        else "PANDA names no patients, so sections of one biopsy may lie in different sets.",
    )
    if options.pattern is None:
        return cohort
    masks = {bag: files[f"{bag}_mask"] for bag in cohort.bags if f"{bag}_mask" in files}
    return _annotated(cohort, masks, source, options, workspace.cache)


def read_labels(path: Path, pattern: int | None) -> list[dict[str, str]]:
    table = read_table(path, columns.SLIDE)
    slides = map(slide_id, table[table.find(None, columns.SLIDE) or "image_id"])
    centres = map(str.lower, table["data_provider"])
    labels = map(class_name, map(str.lower, table["gleason_score" if pattern else "isup_grade"]))
    scores = {"negative", "0+0", *(f"{a}+{b}" for a in _PATTERNS for b in _PATTERNS)}
    rows = []
    for line, slide, centre, label in zip(table.lines, slides, centres, labels, strict=True):
        if not slide:
            raise InputError(f"{path}, row {line}, names no slide.")
        if centre not in _CENTRES:
            raise InputError(f"{path}, row {line}: '{centre}' is not {' or '.join(_CENTRES)}.")
        if label not in (scores if pattern else set("012345")):
            kind = "a Gleason score" if pattern else "an ISUP grade"
            raise InputError(f"{path}, row {line}: '{label}' is not {kind}.")
        if not pattern:
            rows.append({"slide_id": slide, "label": label, "site": centre})
        elif centre == "radboud":
            name = f"G{pattern}" if str(pattern) in label else "other"
            rows.append({"slide_id": slide, "label": name})
    if not rows:
        raise InputError(f"{path} has no slide whose data_provider is radboud.")
    return rows


def read_groups(path: Path, slides: list[str]) -> dict[str, str]:
    """A name for each slide's group. Groups that share a slide are one."""
    table = read_table(path, ["image_id", "group_id"])
    pairs = [
        (slide_id(slide), f"group {class_name(group)}")
        for slide, group in zip(table["image_id"], table["group_id"], strict=True)
        if slide and group
    ]
    listed = {slide for slide, _ in pairs}
    if misses := near_misses(sorted(listed.difference(slides)), set(slides) - listed):
        raise InputError(f"In {path} and the labels, {some(misses)}. {RESPELT}.")
    if listed.isdisjoint(slides):
        raise InputError(f"{path} names none of the slides, such as {slides[0]}.")
    roots, names = linked(pairs), dict[str, str]()
    for name in sorted(roots):
        names.setdefault(roots[name], name)
    return {slide: names.get(roots.get(slide, ""), slide) for slide in slides}


def _annotated(
    cohort: Cohort, masks: dict[str, Path], source: CohortSource, options: Options, cache: Path
) -> Cohort:
    def mark(slide: str, tiles: Squares) -> Marks:
        if slide not in masks:
            return {"shares": np.full((len(tiles.corners), len(_PATTERNS)), np.nan)}
        return {"shares": _pattern_shares(masks[slide], tiles)}

    if not masks:
        return noted(cohort, "No label masks were found.")
    stamps = [(slide, stamp(path)) for slide, path in masks.items()]
    if not (marks := mark_tiles(cohort, source, cache, stamps, mark)):
        return noted(cohort, f"{UNPLACED}, so the label masks are not used.")
    # The masks cover the tissue, so tiles on the right scale and axes lie on them.
    masked = np.repeat([bag in masks for bag in cohort.bags], cohort.store.sizes)
    if np.isnan(marks["shares"][masked, 0]).mean() > 0.5:
        return noted(cohort, f"{MISPLACED}, and the label masks are not used.")
    labels = tile_labels(marks["shares"][:, _PATTERNS.index(options.pattern)], options.min_share)
    bare = len(cohort.bags) - len(masks)
    return noted(
        replace(cohort, store=LabelledStore(cohort.store.folder, labels)),
        f"Tile AUC leaves out {counted(bare, 'slide')} with no mask." * bool(bare),
    )


def _pattern_shares(path: Path, tiles: Squares) -> np.ndarray:
    """(tiles, patterns). NaN for a tile of which the mask says nothing."""
    from milzoo.slides.image import SlideImage  # OpenSlide and SciPy are slow to import
    from milzoo.slides.tiling import coverage

    with SlideImage(path) as image:
        level = image.level_for(tiles.side / 16)
        mask, scale = image.level(level)[..., 0], image.scales[level]
    if mask.max() > max(_PATTERNS):
        raise InputError(f"{path} is not a label mask: it holds the value {mask.max()}.")
    areas = [mask > 0, *(mask == pattern for pattern in _PATTERNS)]
    shares = np.stack([coverage(area, scale, tiles.corners, tiles.side) for area in areas], axis=1)
    return np.where(shares[:, :1] > 0, shares[:, 1:], np.nan)
