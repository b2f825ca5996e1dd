"""Label tables: which slides make the cohort, with each one's label, patient and site."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from milzoo.data import columns
from milzoo.data.classes import class_name
from milzoo.data.findings import Findings, Flaw
from milzoo.data.folder import FeatureFolder, SlideFiles
from milzoo.data.ids import RESPELT, barcode, near_misses, slide_id
from milzoo.data.readers import is_feature_file
from milzoo.data.source import CohortSource
from milzoo.data.table import Table, read_table
from milzoo.errors import InputError, counted, some


class Entry(NamedTuple):
    """One slide. `patient` and `site` are `None` without such a column, and empty if blank."""

    id: str
    label: str
    patient: str | None = None
    site: str | None = None


@dataclass(frozen=True)
class Sheet:
    """A label table, matched with a folder of features.

    Attributes:
        slides: For each row of `table`, the ids of its slides.
        files: The files of the slides that have some.
        spare: The slides in the folder that no row names.
    """

    table: Table
    label_column: str
    entries: list[Entry]
    slides: list[list[str]]
    files: dict[str, SlideFiles]
    spare: list[str]


def read_sheet(
    source: CohortSource,
    labels: Path,
    slide_table: Path | None,
    folder: FeatureFolder,
    findings: Findings,
) -> Sheet:
    named = [source.slide_column, source.patient_column, source.label_column, source.site_column]
    expect = [*columns.EVERY, *filter(None, named)]
    table = read_table(labels, expect)
    patient = table.find(source.patient_column, columns.PATIENT)
    site = table.find(source.site_column, columns.SITE)
    slide = None if slide_table else table.find(source.slide_column, columns.SLIDE)
    if slide_table:
        names = _join(table, patient, read_table(slide_table, expect), source, findings)
    elif slide := slide or table.find(None, columns.VAGUE_SLIDE):
        names = [[name] if name else [] for name in table[slide]]
        if blank := [line for line, row in zip(table.lines, names, strict=True) if not row]:
            findings.errors.append(f"{labels} has no '{slide}' in row {some(blank)}. Fill it in.")
    elif patient:
        names = _by_patient(table[patient], folder)
    else:
        raise _no_column(table, "slide")
    label = _label_column(table, source, [slide, patient, site], findings)

    absent = [None] * len(table.rows)
    rows = zip(
        names,
        table[label],
        table[patient] if patient else absent,
        table[site] if site else absent,
        strict=True,
    )
    entries: dict[str, Entry] = {}
    files: dict[str, SlideFiles] = {}
    slides: list[list[str]] = []
    seen: set[str] = set()
    unmatched = []
    for row, its_label, its_patient, its_site in rows:
        slides.append([])
        for name in row:
            found = folder.find(name)
            seen.update(each.name for each in found)
            id_ = found[0].id if len(found) == 1 else slide_id(name)
            entry = Entry(id_, class_name(its_label), its_patient, its_site)
            slides[-1].append(id_)
            if (first := entries.setdefault(id_, entry)) != entry:
                both = sorted("/".join(filter(None, each[1:])) for each in (first, entry))
                findings.flag(id_, Flaw.ROWS_DISAGREE, " against ".join(both))
            if source.tumour_only and (code := barcode(id_)) and code.normal:
                continue
            if len(found) == 1:
                files[id_] = found[0]
            elif found:
                findings.flag(id_, Flaw.MANY_FILES, some(each.name for each in found))
            else:
                unmatched.append(name)
    spare = [each.id for each in folder.slides if each.name not in seen and is_feature_file(each)]
    if not seen:
        raise InputError(
            f"No slide in {slide_table or labels} has a feature file in {folder.root}. "
            f"The table has {some(unmatched, 3) or 'none'}; the folder has {some(spare, 3)}. "
            + (f"{RESPELT}." if near_misses(unmatched, spare) else "Check --slide-column.")
        )
    for name in unmatched:
        findings.flag(slide_id(name), Flaw.NO_FILE)
    if misses := near_misses(unmatched, spare):
        findings.errors.append(f"In {labels} and {folder.root}, {some(misses)}. {RESPELT}.")
    return Sheet(table, label, list(entries.values()), slides, files, spare)


def _label_column(
    table: Table, source: CohortSource, taken: Sequence[str | None], findings: Findings
) -> str:
    if name := table.find(source.label_column, columns.LABEL[:1]):
        return name
    if len(usual := table.matching(columns.LABEL)) == 1:
        return usual[0]
    known = table.matching([*columns.SPLIT, *columns.REMARKS, source.split_column or ""])
    others = {"", *taken, *known, *columns.fold_columns(table)}
    if len(rest := [name for name in table.columns if name not in others]) != 1:
        raise _no_column(table, "label")
    findings.notes.append(f"The labels are the column '{rest[0]}'.")
    return rest[0]


def _join(
    table: Table, patient: str | None, slides: Table, source: CohortSource, findings: Findings
) -> list[list[str]]:
    """The slides of each patient in `table`, from a second table, as STAMP keeps them."""
    theirs = slides.find(source.patient_column, columns.PATIENT)
    slide = slides.find(source.slide_column, (*columns.SLIDE, *columns.VAGUE_SLIDE))
    if not patient or not theirs:
        raise _no_column(slides if patient else table, "patient")
    if not slide:
        raise _no_column(slides, "slide")
    owned = defaultdict(list)
    for owner, name in zip(slides[theirs], slides[slide], strict=True):
        if name:
            owned[owner].append(name)
    patients = set(table[patient])
    without = sorted(patients - set(owned))
    if misses := near_misses(without, set(owned) - patients):
        findings.errors.append(f"In {table.path} and {slides.path}, {some(misses)}. {RESPELT}.")
    elif len(without) == len(patients):
        raise InputError(
            f"{table.path} and {slides.path} have no patient in common. "
            f"The first has {some(without, 3)}; the second has {some(owned, 3) or 'none'}."
        )
    elif without:
        findings.notes.append(f"Not used: {counted(len(without), 'patient')} with no slide.")
    return [owned.get(name, []) for name in table[patient]]


def _by_patient(patients: list[str], folder: FeatureFolder) -> list[list[str]]:
    """The slides of each patient: those with that barcode, or else the file of that name."""
    owned = defaultdict(list)
    for files in folder.slides:
        if code := barcode(files.id):
            owned[code.patient].append(files.id)
    return [owned.get(patient.upper(), [patient]) for patient in patients]


def _no_column(table: Table, role: str) -> InputError:
    return InputError(
        f"Cannot tell which column of {table.path} holds the {role}s: "
        f"{some(filter(None, table.columns), 20)}. Name it with --{role}-column, or add a header."
    )
