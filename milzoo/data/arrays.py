"""A cohort from arrays in memory, checked as files are."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import partial
from math import isnan
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from milzoo.data.assemble import assemble
from milzoo.data.cohort import Cohort
from milzoo.data.findings import Findings, Flaw, Unusable
from milzoo.data.packing import Packer
from milzoo.data.patients import PersonColumns, find_patients
from milzoo.data.records import SlideRecord, check_labels, check_patients, with_people
from milzoo.data.slide_arrays import SlideArrays, as_array
from milzoo.data.source import CohortSource
from milzoo.data.split_files import from_column
from milzoo.data.survey import compare_slides, survey
from milzoo.data.table import clean
from milzoo.data.targets import label_reader
from milzoo.data.unnamed_patients import stem_error
from milzoo.errors import InputError, some


def cohort_from_arrays(
    bags: Iterable[Any],
    labels: Iterable[object] | None,
    cache: Path,
    *,
    task: str | None = None,
    times: Iterable[object] | None = None,
    events: Iterable[object] | None = None,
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
    """A cohort from one (tiles, width) array or tensor per bag. The bags stay as they are given.

    Survival has no `labels`, but `times`, and `events` that are 1 or true where the event happened.
    Bags are sorted by `ids`, which default to their positions. `parts` says train, val or test for
    each bag, or numbers its fold. The other options are those of `CohortSource`.
    """
    features = _listed("bags", bags)
    if not features:
        raise InputError("`bags` is empty.")

    def per_bag(name: str, values: Iterable[Any] | None) -> list[Any]:
        listed = [None] * len(features) if values is None else _listed(name, values)
        if len(listed) != len(features):
            raise InputError(f"There are {len(features)} bags but {name} for {len(listed)}.")
        return listed

    def texts(name: str, values: Iterable[object] | None) -> list[str]:
        return [_text(name, value) for value in per_bag(name, values)]

    options = _options(
        task=task,
        pitch=pitch,
        ordered=ordered,
        classes=None
        if classes is None
        else [_text("classes", c) for c in _listed("classes", classes)],
        positive_class=_text("positive_class", positive_class),
        negative_class=_text("negative_class", negative_class),
    )
    target = {"label": labels, "time": times, "event": events}
    cells = {role: texts(f"{role}s", v) for role, v in target.items() if v is not None}
    if task == "regression" or "time" in cells:
        cells |= {role: list(map(_exact, cells[role])) for role in cells.keys() - {"event"}}
    if list(cells) not in (["label"], ["time", "event"]) or (
        task == "survival" and "label" in cells
    ):
        raise InputError("Give either `labels`, or for survival `times` and `events`.")
    reader = label_reader(options, dict.fromkeys(cells, ""))
    digits = len(str(len(features) - 1))
    names = texts("ids", [f"{n:0{digits}}" for n in range(len(features))] if ids is None else ids)
    if "" in names:
        raise InputError(f"`ids` has nothing for the bag at position {names.index('')}.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Each bag needs an id of its own, but these repeat: {some(repeated)}.")
    extras = per_bag("coords", coords), per_bag("tile labels", tile_labels)
    arrays = dict(zip(names, zip(features, *extras, strict=True), strict=True))

    def read(name: str) -> SlideArrays:
        tiles, xy, marks = arrays[name]
        try:
            optional = [None if values is None else as_array(values) for values in (xy, marks)]
            return SlideArrays(as_array(tiles), optional[0], optional[1])
        except (ValueError, TypeError, RuntimeError) as error:
            raise Unusable(Flaw.SHAPE, "rows of different lengths, or a sparse tensor") from error

    findings = Findings(None, cache)
    typed = map(", ".join, zip(*cells.values(), strict=True))
    rows = zip(names, reader.read(*cells.values()), typed, texts("sites", sites), strict=True)
    records = [SlideRecord(name, label, text, site=site) for name, label, text, site in rows]
    check_labels(records, findings, skip_missing=False)
    columns = {} if patients is None else {"patients": texts("patients", patients)}
    people = find_patients([PersonColumns(names, columns)], True, findings.notes)
    if columns:
        check_patients(records, people, findings)
    elif not people.names:
        advice = "Give `patients`. To split by bag on purpose, give the ids as `patients` too."
        error = stem_error({record.id: record.label for record in records}, advice)
        findings.errors += [error] if error else []
    surveys = {name: survey(partial(read, name))[0] for name in names}
    compare_slides(surveys, {}, None, findings)
    return assemble(
        with_people(records, people, findings.notes),
        reader,
        Packer(surveys, read, cache, own_pitch=options.pitch),
        []
        if parts is None
        else from_column("`parts`", texts("parts", parts), [[n] for n in names]),
        findings,
        bag="slide",
    )


def _exact(text: str) -> str:
    """A number in a form that cannot be taken for thousands or for a marker of a missing value."""
    return f"{text}e0" if re.fullmatch(r"-?\d+(\.\d+)?", text) else text


def _options(**options: Any) -> CohortSource:
    try:
        return CohortSource(features=Path(), labels=Path(), **options)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        raise InputError(f"{error['loc'][0]}={error['input']!r}: {error['msg']}.") from None


def _listed(name: str, values: Any) -> list[Any]:
    if hasattr(values, "columns") and values.shape[1:] == (1,):  # a DataFrame of one column
        return list(values.squeeze(axis=1))
    try:
        if not isinstance(values, Mapping | set | Path) and not hasattr(values, "columns"):
            return list(values)
    except TypeError:
        pass
    raise InputError(
        f"`{name}` must be a list or an array, but its type is {type(values).__name__}."
    )


def _text(name: str, value: Any) -> str:
    """A value from a list, array, tensor or Series as a table would hold it."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        if len(value) != 1:
            raise InputError(f"`{name}` must hold single values, and holds {some(value)} as one.")
        return _text(name, value[0])
    if value is None or (isinstance(value, float) and isnan(value)):
        return ""
    return clean(value.decode(errors="replace") if isinstance(value, bytes) else str(value))
