"""From label tables to one record for each slide: its label, its patient and its site."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from milzoo.data.findings import Findings, Flaw
from milzoo.data.ids import barcode, id_key
from milzoo.data.labels import LabelTable
from milzoo.data.patients import Patients, PersonColumns, find_patients, find_sites
from milzoo.data.source import CohortSource
from milzoo.errors import InputError
from milzoo.tasks.reading import LabelReader, NoLabel

_FLAWS = {
    NoLabel.MISSING: Flaw.NO_LABEL,
    NoLabel.NOT_A_NUMBER: Flaw.NOT_A_NUMBER,
    NoLabel.NEGATIVE_TIME: Flaw.NEGATIVE_TIME,
}


class SlideRecord(NamedTuple):
    """
    Attributes:
        label: What the task read, or a `NoLabel`.
        text: The label as it was typed.
        aliases: All that the tables call the patient.
    """

    id: str
    label: Any
    text: str
    patient: str | None = None
    site: str | None = None
    aliases: frozenset[str] = frozenset()


def read_records(
    tables: Sequence[LabelTable],
    targets: Sequence[Mapping[str, str]],
    reader: LabelReader,
    source: CohortSource,
    findings: Findings,
) -> tuple[list[SlideRecord], Patients]:
    """The wanted slides of all `tables`. `targets` has each table's columns for `reader`."""
    people = [
        PersonColumns(each.slides, {name: each.table[name] for name in each.people})
        for each in tables
        if not source.by_slide
    ]
    patients = find_patients(people, bool(source.patient_column), findings.notes)
    records: dict[str, SlideRecord] = {}
    for each, target in zip(tables, targets, strict=True):
        own = _labelled(each, replace(reader, columns=target), findings)
        check_labels(own, findings, skip_missing=source.skip_unlabelled or each.per_patient)
        if set(each.people) & set(patients.columns):
            check_patients(own, patients, findings)
        records |= {record.id: record for record in own}
    placed = with_people(records.values(), patients, findings.notes)
    for record in placed:
        if source.site_column and not record.site:
            findings.flag(record.id, Flaw.NO_SITE)
    return placed, patients


def check_labels(records: Sequence[SlideRecord], findings: Findings, skip_missing: bool) -> None:
    def having(reason: NoLabel) -> list[str]:
        return [record.id for record in records if record.label is reason]

    findings.skip(having(NoLabel.OTHER_CLASS), "with a label that is not in --classes")
    if skip_missing:
        findings.skip(having(NoLabel.MISSING), f"with {Flaw.NO_LABEL.what}")
    for record in records:
        if record.label in _FLAWS:
            findings.flag(record.id, _FLAWS[record.label], record.text)


def check_patients(records: Iterable[SlideRecord], patients: Patients, findings: Findings) -> None:
    """Where the others have a patient, a slide with none could be anybody's."""
    for record in records:
        if record.id not in patients.names:
            findings.flag(record.id, Flaw.NO_PATIENT)


def with_people(
    records: Iterable[SlideRecord], patients: Patients, notes: list[str]
) -> list[SlideRecord]:
    """The records in order, with their patients, and with sites from a barcode where needed."""
    ordered = sorted(records, key=lambda record: record.id)
    stated = find_sites({record.id: record.site or "" for record in ordered}, notes)
    placed = []
    for record in ordered:
        patient = patients.names.get(record.id)
        code = barcode(record.id) or barcode(patient or "")
        site = stated.get(record.id) or (code.site if code else None)
        aliases = frozenset(patients.aliases.get(record.id, ()))
        placed.append(record._replace(patient=patient, site=site, aliases=aliases))
    return placed


def _labelled(labels: LabelTable, reader: LabelReader, findings: Findings) -> list[SlideRecord]:
    rows = [row for row, slide in enumerate(labels.slides) if slide not in labels.unwanted]
    table = labels.table.take(rows)
    cells = [table[name] for name in reader.columns.values()]
    try:
        values = reader.read(*cells)
    except InputError as error:
        raise InputError(f"{table.path}: {error}") from None
    blank = [""] * len(rows)
    sites = table[labels.site_column] if labels.site_column else blank
    patients = table[labels.people[0]] if labels.people else blank
    by_slide = defaultdict(list)
    for n, row in enumerate(rows):
        text = ", ".join(column[n] for column in cells)
        by_slide[labels.slides[row]].append(
            SlideRecord(labels.slides[row], values[n], text, patients[n], sites[n])
        )
    records = []
    for slide, own in by_slide.items():
        if labels.per_patient:  # GDC repeats a patient for each treatment, with gaps
            own = [record for record in own if record.label is not NoLabel.MISSING] or own
        if len(own) > 1 and len(ways := {_content(record): record for record in own}) > 1:
            told = ("/".join(filter(None, [r.text, r.patient, r.site])) for r in ways.values())
            findings.flag(slide, Flaw.ROWS_DISAGREE, " against ".join(sorted(told)))
        # A label is preferred, so that a row without one cannot hide the disagreement.
        records.append(min(own, key=lambda record: isinstance(record.label, NoLabel)))
    return records


def _content(record: SlideRecord) -> tuple[object, ...]:
    return record.label, id_key(record.patient or ""), id_key(record.site or "")
