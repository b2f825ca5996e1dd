"""Stopping a run whose tables seem to know the patients, in a way that was not understood."""

import shlex
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence

from milzoo.data import patient_signs as signs
from milzoo.data.columns import words
from milzoo.data.ids import barcode, id_key
from milzoo.data.labels import LabelTable
from milzoo.data.records import SlideRecord
from milzoo.errors import some

_BY_SLIDE = "To split by slide on purpose, add --patient-column none."


def unnamed_patients(
    tables: Sequence[LabelTable], records: Sequence[SlideRecord], used: Collection[str | None]
) -> Iterator[str]:
    """An error for each sign of patients. `used` are the columns that have a role already."""
    if all(barcode(record.patient or "") for record in records):
        return
    by_id = {record.id: record for record in records}
    members = [
        [by_id[s] for s in dict.fromkeys(each.slides) if s in by_id and s not in each.unwanted]
        for each in tables
    ]
    unused = [_unused_columns(t, own, used) for t, own in zip(tables, members, strict=True)]
    unsure = []
    for number, (each, own) in enumerate(zip(tables, members, strict=True)):
        if all(barcode(record.patient or "") for record in own):
            continue
        unit = {record.id: record.patient or record.id for record in own}
        grouped = len(set(unit.values())) < len(unit)
        # A case may be one operation of several, so a column of people's ids still matters.
        if grouped and not all({"case", "accession"} & set(words(name)) for name in each.people):
            continue
        labels = {unit[record.id]: record.label for record in own}
        for name, cells in unused[number].items():
            by_unit = {unit[slide]: cell for slide, cell in cells.items()}
            if signs.column_groups_like_patients(name, by_unit, labels, by_name_only=grouped):
                yield _column_error(each, name, "groups the slides the way patients would", cells)
        if len(tables) == 2:
            yield from _shared_ids(each, unused[number], unused[1 - number], members[1 - number])
        unsure += [] if grouped else own
    advice = f"Add a column of patients to the table. {_BY_SLIDE}"
    if error := stem_error({record.id: record.label for record in unsure}, advice):
        yield error
    elif len(tables) == 2:
        for own, others in (members, members[::-1]):
            yield from _named_in_ids(own, others)


def stem_error(labels: Mapping[str, Hashable], advice: str) -> str | None:
    """`labels` are by slide, for slides that are not known to share a patient."""
    if not (stems := signs.stem_groups_like_patients(labels)):
        return None
    first: dict[str, str] = {}
    slide = next(s for s in stems if first.setdefault(id_key(stems[s]), s) != s)
    return (
        f"The ids group the slides the way patients would: {first[id_key(stems[slide])]} and "
        f"{slide} share '{stems[slide]}'. A split by slide could then put one patient in both the "
        f"training and the test set. {advice}"
    )


def _unused_columns(
    labels: LabelTable, records: Sequence[SlideRecord], used: Collection[str | None]
) -> dict[str, dict[str, str]]:
    """Each column's cells by slide."""
    taken = {"", labels.slide_column, labels.site_column, *labels.people, *used}
    wanted = {record.id for record in records}
    rows = [
        (s, row) for s, row in zip(labels.slides, labels.table.rows, strict=True) if s in wanted
    ]
    return {
        name: {slide: row[position] for slide, row in rows}
        for position, name in enumerate(labels.table.columns)
        if name not in taken
    }


def _shared_ids(
    labels: LabelTable,
    columns: Mapping[str, Mapping[str, str]],
    their_columns: Mapping[str, Mapping[str, str]],
    theirs: Sequence[SlideRecord],
) -> Iterator[str]:
    """A test table may have one slide of each patient, and still share them with training."""
    known = {id_key(alias) for record in theirs for alias in record.aliases}
    for name, cells in their_columns.items():
        known.update(map(id_key, signs.ids_in_column(name, cells)))
    for name, cells in columns.items():
        if shared := {v: v for v in signs.ids_in_column(name, cells) if id_key(v) in known}:
            yield _column_error(labels, name, "has ids that the other table has too", shared)


def _named_in_ids(records: Sequence[SlideRecord], others: Sequence[SlideRecord]) -> Iterator[str]:
    known = {id_key(alias): alias for record in others for alias in record.aliases}
    anonymous = (record.id for record in records if not record.patient)
    if found := [f"{s} ({p})" for s in anonymous if (p := signs.starts_with_patient(s, known))]:
        yield (
            f"Some slides have no patient, but their ids begin with a patient of the other table: "
            f"{some(found)}. Add a column of patients to both tables. {_BY_SLIDE}"
        )


def _column_error(labels: LabelTable, name: str, sign: str, cells: Mapping[str, str]) -> str:
    examples = some(sorted(set(filter(None, cells.values()))), 3)
    own = f" If '{labels.people[0]}' has the patients, name that." if labels.people else ""
    return (
        f"Column '{name}' of {labels.table.path} {sign} ({examples}), so one patient could be in "
        f"both the training and the test set. If these are patients, add --patient-column "
        f"{shlex.quote(name)}.{own} {_BY_SLIDE}"
    )
