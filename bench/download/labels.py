"""TCGA's `labels.csv`, which each download updates unless the user has edited it."""

import csv
import io
import logging
import os
from collections.abc import Iterable
from pathlib import Path

from bench.download import STATE
from bench.download.gdc import GdcSlide
from milzoo.data.ids import slide_id
from milzoo.data.walk import find_files
from milzoo.files import write_file

log = logging.getLogger(__name__)


def write_labels(folder: Path, slides: Iterable[GdcSlide]) -> None:
    """List `slides`, and those of earlier downloads that are still here, or whose features are.

    A slide that then fails to arrive keeps its row, so that `bench run` reports it as missing
    and does not silently train on an incomplete cohort.
    """
    table, copy = folder / "labels.csv", folder / STATE / "labels.csv"
    before = copy.read_bytes() if copy.exists() else b""
    earlier = list(csv.reader(io.StringIO(before.decode())))[1:]
    here = {slide_id(path.name) for path in find_files(folder, ["svs", "h5"])}
    rows = {row[1]: row for row in earlier if row[1] in here}
    for slide in slides:
        rows[slide_id(slide.name)] = [slide.patient, slide_id(slide.name), slide.project]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([["case_id", "slide_id", "label"], *sorted(rows.values())])
    after = text.getvalue().encode()
    if not os.path.lexists(table) or (before and _holds(table, before) and not table.is_symlink()):
        write_file(table, after)
    elif not _holds(table, after):
        log.warning(
            "%s was written or changed by someone else, and is left as it is. "
            "The labels of the downloaded slides are in %s.",
            table,
            copy,
        )
    write_file(copy, after)


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.read_bytes() == content
