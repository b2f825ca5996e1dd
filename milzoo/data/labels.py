"""Label tables: which rows count, and which slides each row is about."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from milzoo.data import columns
from milzoo.data.findings import Findings, Flaw
from milzoo.data.folder import FeatureFolder, SlideFiles
from milzoo.data.ids import RESPELT, barcode, id_keys, near_misses, short_barcode, slide_id
from milzoo.data.readers import is_feature_file
from milzoo.data.source import CohortSource
from milzoo.data.table import Table, read_table
from milzoo.data.where import rows_where, where_columns
from milzoo.errors import InputError, counted, some
from milzoo.tasks.missing import is_missing

# A sheet of statistics may have a `site` too, so that tells nothing.
_EXPECTED = [name for name in columns.EVERY if name not in (*columns.SITE, *columns.SPLIT)]


@dataclass(frozen=True)
class LabelTable:
    """A label table with its rows repeated or removed so that each is about one slide.

    Attributes:
        slides: The slide of each row. A slide may have several.
        slide_column: `None` if the slides were found by their patients.
        people: The columns that name a person, with the one that the user chose first.
        per_patient: Whether the labels were given to patients, and not to each slide.
        unwanted: The slides that are not to be used, with words that follow "3 slides".
        files: The files of the slides that have some.
        spare: The slides in the folder that no row names.
    """

    table: Table
    slides: list[str]
    slide_column: str | None
    people: list[str]
    site_column: str | None
    per_patient: bool
    unwanted: dict[str, str]
    folder: FeatureFolder
    files: dict[str, SlideFiles]
    spare: list[str]


def read_label_table(
    source: CohortSource, folder: FeatureFolder, findings: Findings, external: bool = False
) -> LabelTable:
    """Read `source.labels`, or the `external` test table."""
    path = source.test_labels if external and source.test_labels else source.labels
    table = read_table_of(source, path)
    if joined := None if external else source.slide_table:
        table, key = _join(table, read_table_of(source, joined), source, findings)
    else:
        key = _key_column(table, source, folder)
    people = _people(table, source)
    names = table[key]
    of_patients = not joined and (key in people and not table.matching(columns.SLIDE))
    if not of_patients and (blank := [n for n, s in zip(table.lines, names, strict=True) if not s]):
        findings.errors.append(f"{path} has no '{key}' in row {some(blank)}. Fill it in.")

    found = {name: _find(name, folder) for name in names if name}
    seen = {each.name for slides in found.values() for files in slides.values() for each in files}
    spare = [each.id for each in folder.slides if each.name not in seen and is_feature_file(each)]
    unmatched = [name for name, slides in found.items() if not slides]
    if not seen:
        raise _nothing_matches(joined or path, folder, key, unmatched, spare)
    # `TCGA-02-0001` or `TCGA-02-0001-01` stands for slides, whatever its column is called.
    by_barcode = any(slides and not folder.find(name) for name, slides in found.items())
    per_patient = of_patients or by_barcode
    chosen = rows_where(table, source.where, external)
    absent = sorted({names[row] for row in chosen}.intersection(unmatched))
    if misses := near_misses(absent, spare):
        findings.errors.append(f"In {path} and {folder.root}, {some(misses)}. {RESPELT}.")
    if per_patient and absent:
        findings.notes.append(f"Not used: {counted(len(absent), 'patient')} with no slide.")
    elif absent:
        found |= {name: {slide_id(name): []} for name in absent}

    pairs = [(row, slide) for row, name in enumerate(names) for slide in found.get(name, ())]
    every = {slide: files for slides in found.values() for slide, files in slides.items()}
    kept = {slide for row, slide in pairs if row in chosen}
    normal = _normal_tissue(pairs, names, source, per_patient or bool(joined))
    unwanted = dict.fromkeys(normal, "of normal tissue")
    unwanted |= dict.fromkeys(every.keys() - kept, "with values that --where does not choose")
    for slide, files in every.items():
        if len(files) != 1:
            flaw = Flaw.MANY_FILES if files else Flaw.NO_FILE
            findings.flag(slide, flaw, some(each.name for each in files))
    # A row that --where removes still tells who a slide's patient is, unless the slide has another.
    pairs = [(row, slide) for row, slide in pairs if row in chosen or slide not in kept]
    return LabelTable(
        table.take([row for row, _ in pairs]),
        [slide for _, slide in pairs],
        None if of_patients else key,
        people,
        table.find(source.site_column, columns.SITE),
        per_patient or bool(joined),
        unwanted,
        folder,
        {slide: files[0] for slide, files in every.items() if len(files) == 1},
        spare,
    )


def read_table_of(source: CohortSource, path: Path) -> Table:
    """One of the source's tables. The columns that the user named show its header and sheet."""
    named = [value for key, value in source if key.endswith("_column") and value]
    return read_table(path, _EXPECTED, named=named + where_columns(source.where))


def no_column(table: Table, role: str, flags: str = "") -> InputError:
    return InputError(
        f"Cannot tell which column of {table.path} holds the {role}s: "
        f"{some(filter(None, table.columns), 70)}. "
        f"Name it with {flags or f'--{role}-column'}, or add a header."
    )


def _people(table: Table, source: CohortSource) -> list[str]:
    """Of two tables, one may call the patients by a usual name and not as the user said."""
    usual = [name for name in columns.person_columns(table) if name != source.label_column]
    if source.by_slide or not (named := source.patient_column):
        return usual
    if usual and not table.matching([named]) and (source.test_labels or source.slide_table):
        return usual
    return list(dict.fromkeys([table.column(named), *usual]))


def _key_column(table: Table, source: CohortSource, folder: FeatureFolder) -> str:
    """The column of slides or, failing that, the one that finds the most files."""
    if slide := table.find(source.slide_column, columns.SLIDE):
        return slide
    people = _people(table, source)
    if not (options := [*table.matching(columns.VAGUE_SLIDE), *people]):
        raise no_column(table, "slide", "--slide-column (or the patients with --patient-column)")

    def matches(column: str) -> int:
        return len({slide for name in set(table[column]) if name for slide in _find(name, folder)})

    # Where a table has a row per sample, the patient's barcode would find other samples' slides.
    samples = [c for c in options if (code := short_barcode(table[c][0])) and code.sample]
    return next(filter(matches, samples), None) or max(options, key=matches)


def _find(name: str, folder: FeatureFolder) -> dict[str, list[SlideFiles]]:
    """The slides that `name` stands for, each with the files that could be its own."""
    if files := folder.find(name):
        return {files[0].id if len(files) == 1 else slide_id(name): files}
    theirs = defaultdict(list)
    for each in folder.of_barcode(name):
        theirs[each.id.rpartition("/")[2]].append(each)
    return theirs


def _normal_tissue(
    pairs: Sequence[tuple[int, str]], names: Sequence[str], source: CohortSource, per_patient: bool
) -> Iterator[str]:
    """A patient's label is about the tumour. A row that names the normal sample is believed."""
    for row, slide in pairs:
        if (code := barcode(slide)) and code.normal:
            its_own = (named := barcode(names[row])) and named.normal and not source.slide_table
            if source.tumour_only or (per_patient and not its_own):
                yield slide


def _join(
    table: Table, slides: Table, source: CohortSource, findings: Findings
) -> tuple[Table, str]:
    """A table of patients and one of their slides, as STAMP keeps them, with the slide column."""
    if not (slide := slides.find(source.slide_column, (*columns.SLIDE, *columns.VAGUE_SLIDE))):
        raise no_column(slides, "slide")
    for each in (table, slides):
        if not _people(each, source):
            raise no_column(each, "patient")
    pairs = [(a, b) for a in _people(table, source) for b in _people(slides, source)]
    alike = [(a, b) for a, b in pairs if b in slides.matching([a])]
    ours, theirs = max(alike or pairs, key=lambda p: len(set(table[p[0]]) & set(slides[p[1]])))
    keys = id_keys([*table[ours], *slides[theirs]])
    owned = defaultdict(list)
    for owner, name, row in zip(slides[theirs], slides[slide], slides.rows, strict=True):
        if name and not is_missing(owner):
            owned[keys[owner]].append(row)
    without = sorted({name for name in table[ours] if keys[name] not in owned})
    if len(without) == len(set(table[ours])):
        raise InputError(
            f"{table.path} and {slides.path} have no patient in common. The first has "
            f"{some(without, 3)}; the second has {some(dict.fromkeys(slides[theirs]), 3)}."
        )
    if without:
        findings.notes.append(f"Not used: {counted(len(without), 'patient')} with no slide.")
    # Of two columns with one name, the patient table's counts, unless it is that of the slides.
    hidden = table.matching([slide])
    added = [
        n for n, name in enumerate(slides.columns) if name == slide or not table.matching([name])
    ]
    rows = [
        (line, row + [more[n] for n in added])
        for line, row, name in zip(table.lines, table.rows, table[ours], strict=True)
        for more in owned.get(keys[name], ())
    ]
    header = ["" if name in hidden else name for name in table.columns]
    header += [slides.columns[n] for n in added]
    return Table(table.path, header, [row for _, row in rows], [line for line, _ in rows]), slide


def _nothing_matches(
    path: Path, folder: FeatureFolder, column: str, names: list[str], slides: list[str]
) -> InputError:
    advice = (
        f"'{column}' was taken for the ids: name another column with --slide-column or "
        "--patient-column, or give each patient's slides in a --slide-table"
    )
    return InputError(
        f"No slide in {path} has a feature file in {folder.root}. "
        f"The table has {some(names, 3) or 'none'}; the folder has {some(slides, 3)}. "
        f"{RESPELT if near_misses(names, slides) else advice}."
    )
