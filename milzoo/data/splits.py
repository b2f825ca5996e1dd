"""Splits that come with a cohort: which one it has, and whether they leak."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from milzoo.data.cohort import GivenSplit
from milzoo.data.findings import Findings
from milzoo.data.ids import RESPELT, SlideIndex, near_misses, slide_id
from milzoo.data.labels import LabelTable
from milzoo.data.records import SlideRecord
from milzoo.data.source import CohortSource
from milzoo.data.split_files import PARTS, NamedSplit, from_column, read_splits, split_columns
from milzoo.errors import InputError, counted, some
from milzoo.tasks.reading import LabelReader


def ready_splits(
    source: CohortSource, labels: LabelTable, findings: Findings
) -> tuple[list[NamedSplit], list[str]]:
    """Those of `--splits` or of the label table, and the table's columns that hold them."""
    table = labels.table.take([n for n, s in enumerate(labels.slides) if s not in labels.unwanted])
    slides = [[slide] for slide in labels.slides if slide not in labels.unwanted]
    try:
        splits, chosen = [], []
        if source.splits:
            splits = read_splits(source.splits, source.split_column)
        elif source.split_column:
            chosen = [table.column(source.split_column)]
        elif chosen := split_columns(table, "val" if source.val_as_test else "test"):
            findings.notes.append(f"The splits are the label table's: {some(chosen)}.")
        for name in chosen:
            splits += from_column(f"Column '{name}' of {table.path}", table[name], slides)
        return _val_as_test(splits, findings.notes) if source.val_as_test else splits, chosen
    except InputError as error:  # told with the cohort's other problems
        findings.errors.append(str(error))
        return [], []


def external_split(
    source: CohortSource,
    tables: Sequence[LabelTable],
    labelled: Sequence[SlideRecord],
    reader: LabelReader,
    findings: Findings,
) -> list[NamedSplit]:
    """The first table's slides are trained on, and the second's are the test set."""
    if source.splits or source.split_column or source.val_as_test:
        findings.errors.append("Give either ready splits or --test-labels: each sets the test set.")
    labels = {record.id: record.label for record in labelled}
    train, test = ([s for s in t.slides if s in labels and s not in t.unwanted] for t in tables)
    ours, theirs = (each.table.path for each in tables)
    if unseen := reader.unseen([labels[s] for s in train], [labels[s] for s in test]):
        findings.errors.append(
            f"{theirs} has classes that {ours} lacks: {some(unseen)}. Use the same names in both."
        )
    findings.notes.append("The test set is an external cohort.")
    return [NamedSplit(f"The split against {theirs}", {"train": train, "test": test})]


def _val_as_test(splits: Sequence[NamedSplit], notes: list[str]) -> list[NamedSplit]:
    if not splits:
        raise InputError("--val-as-test needs ready splits: give --splits or --split-column.")
    for split in splits:
        if split.parts.get("test"):
            raise InputError(f"{split.origin} has a test set, so leave out --val-as-test.")
    notes.append(
        "The given splits have no test set. Their validation sets are the test sets here, and "
        "validation comes out of their training sets."
    )
    return [
        replace(split, parts={"train": split.parts["train"], "test": split.parts.get("val", [])})
        for split in splits
    ]


def resolve_splits(
    named_splits: Sequence[NamedSplit], bags: Sequence[Sequence[SlideRecord]], findings: Findings
) -> tuple[GivenSplit, ...]:
    """Turn names into bag numbers, and record every leak."""
    if not named_splits:
        return ()
    records = [record for bag in bags for record in bag]
    bag_of = {record.id: number for number, bag in enumerate(bags) for record in bag}
    index = SlideIndex(record.id for record in records)
    owned = defaultdict(list)
    for record in records:
        for alias in record.aliases:
            owned[alias].append(record)
    by_id = {record.id: [record] for record in records}
    splits = []
    absent: set[str] = set()
    unused: set[int] = set()
    withheld: set[str] = set()
    faults: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(dict)
    for named in named_splits:
        parts: dict[str, set[SlideRecord]] = {part: set() for part in PARTS}
        unknown = []
        for part, names in named.parts.items():
            for name in names:
                slides = by_id.get(name) or [records[number] for number in index.find(name)]
                theirs = owned.get(name, [])
                if not (found := (theirs or slides) if named.of_patients else (slides or theirs)):
                    unknown.append(name)
                parts[part].update(found)
        left = set(records).difference(*parts.values())
        unused.update(set(range(len(bags))) - {bag_of[e.id] for e in set(records) - left})
        if findings.drop:
            withheld.update(_withhold_shared_patients(parts))
        if len(left) == len(records):
            fault = "names no slide of the cohort", f"The cohort has {some(bag_of, 3)}"
            faults[fault][named.origin] = unknown
        known = [name for record in left for name in (record.id, *record.aliases)]
        if misses := near_misses(unknown, known):
            faults["spells ids in another way than the cohort", RESPELT][named.origin] = misses
        elif len(left) < len(records):
            for fault, culprits in _faults(parts, findings).items():
                faults[fault][named.origin] = culprits
        numbers = [sorted({bag_of[record.id] for record in parts[part]}) for part in PARTS]
        splits.append(GivenSplit(*(np.array(part, dtype=np.int64) for part in numbers)))
        absent.update(set(map(slide_id, unknown)).difference(findings.skipped))
    for (what, advice), origins in faults.items():
        (origin, culprits), *others = origins.items()
        shown = f": {some(culprits)}" if culprits else ""
        also = f" The same goes for {counted(len(others), 'more split')}." if others else ""
        findings.errors.append(f"{origin} {what}{shown}. {advice}.{also}")
    if absent:
        findings.notes.append(
            f"The given splits list {counted(len(absent), 'id')} with no slide in the cohort."
        )
    if unused:
        findings.notes.append(f"In no set of some given split: {counted(len(unused), 'bag')}.")
    if withheld:
        findings.notes.append(
            "The given splits share patients between sets. Their slides were left out of train, "
            "or of val if they are tested; the test sets are as given. This concerns "
            f"{counted(len(withheld), 'slide')} in one split or more: {some(sorted(withheld), 3)}."
        )
    return tuple(splits)


def _withhold_shared_patients(parts: dict[str, set[SlideRecord]]) -> list[str]:
    """Keep each patient in the last set that has them, so the test set stays as published."""
    withheld = []
    for earlier, later in combinations(PARTS, 2):
        patients = {record.patient for record in parts[later] if record.patient}
        leaking = {record for record in parts[earlier] - parts[later] if record.patient in patients}
        parts[earlier] -= leaking
        withheld += [record.id for record in leaking]
    return withheld


def _faults(
    parts: Mapping[str, set[SlideRecord]], findings: Findings
) -> dict[tuple[str, str], list[str]]:
    faults: dict[tuple[str, str], list[str]] = {}
    if not parts["train"]:
        faults["has no training set", "Add one"] = []
    if not parts["test"]:
        instead = ", or add --val-as-test to test on its validation set" * bool(parts["val"])
        faults["has no test set", f"Add one{instead}"] = []
    for one, other in combinations(PARTS, 2):
        twice = parts[one] & parts[other]
        patients = [{record.patient for record in parts[part] - twice} for part in (one, other)]
        for noun, shared in (
            ("slide", {record.id for record in twice}),
            ("patient", set(filter(None, patients[0] & patients[1]))),
        ):
            if shared:
                advice = f"That leaks: keep each {noun} in one set"
                if noun == "patient" and findings.drop is False:
                    advice += f", or add --drop to leave their slides out of {one}"
                faults[f"has {noun}s in both {one} and {other}", advice] = sorted(shared)
    return faults
