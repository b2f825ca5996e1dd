"""Splits that come with a cohort: reading them, and checking that they do not leak."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np

from milzoo.data import columns
from milzoo.data.classes import class_name
from milzoo.data.cohort import GivenSplit
from milzoo.data.findings import Findings
from milzoo.data.ids import RESPELT, SlideIndex, near_misses, slide_id
from milzoo.data.labels import Entry
from milzoo.data.table import Table, clean, column_key, read_table, read_text
from milzoo.errors import InputError, counted, some

PARTS = ("train", "val", "test")
_PART = {part: part for part in PARTS} | {
    "training": "train",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "testing": "test",
    "holdout": "test",
}


@dataclass(frozen=True)
class Listing:
    """A split as its file has it: the slides, or the patients, named for each part."""

    origin: str
    parts: Mapping[str, Sequence[str]]
    of_patients: bool = False


def read_splits(path: Path, column: str | None = None) -> list[Listing]:
    """The splits in a file, or in the files of a folder."""
    if not path.is_dir():
        return _read_json(path) if path.suffix.lower() == ".json" else _read_table(path, column)
    files = [
        file
        for file in path.glob("[!.~]*")
        if file.suffix.lower() in (".csv", ".tsv", ".xlsx", ".json")
        and not file.stem.endswith(("_bool", "_descriptor"))
    ]
    files = [file for file in files if re.match("split|k=all", file.name, re.IGNORECASE)] or files
    if not files:
        raise InputError(f"{path} holds no split files, such as splits_0.csv.")
    files.sort(key=lambda file: (list(map(int, re.findall(r"\d+", file.stem))), file.name))
    return [listing for file in files for listing in read_splits(file, column)]


def split_columns(table: Table) -> list[str]:
    """The columns that are unmistakably splits: usual names that hold both train and test."""

    def is_split(name: str) -> bool:
        return {"train", "test"} <= {_PART.get(column_key(value)) for value in set(table[name])}

    if any(map(is_split, folds := columns.fold_columns(table))):
        return folds
    found = list(filter(is_split, table.matching(columns.SPLIT)))
    if len(found) > 1:
        raise InputError(f"{table.path} has the splits {some(found)}. Name one in --split-column.")
    return found


def from_column(
    origin: str, values: Sequence[str], names: Sequence[Sequence[str]], of_patients: bool = False
) -> list[Listing]:
    """One split from part names, or one per fold from fold numbers. Row `i` is about `names[i]`."""
    rows = [(class_name(value), row) for value, row in zip(values, names, strict=True) if value]
    distinct = {value for value, _ in rows}
    if distinct and all(re.fullmatch(r"\d+|-1", value) for value in distinct):
        folds = sorted({int(value) for value in distinct} - {-1})  # -1 is never tested
        ways = {
            f"{origin}, fold {fold}": {v: "test" if int(v) == fold else "train" for v in distinct}
            for fold in folds or [0]
        }
    elif odd := sorted(value for value in distinct if column_key(value) not in _PART):
        raise InputError(
            f"{origin} holds {some(map(repr, odd))}. "
            "It must say train, val or test, or give fold numbers. A blank is in no part."
        )
    else:
        ways = {origin: {value: _PART[column_key(value)] for value in distinct}}
    return [
        Listing(
            title,
            {part: [n for v, row in rows if way[v] == part for n in row] for part in PARTS},
            of_patients,
        )
        for title, way in ways.items()
    ]


def resolve_splits(
    listings: Sequence[Listing], bags: Sequence[Sequence[Entry]], findings: Findings
) -> tuple[GivenSplit, ...]:
    """Turn names into bag numbers, and record every leak."""
    if not listings:
        return ()
    entries = [entry for bag in bags for entry in bag]
    bag_of = {entry.id: number for number, bag in enumerate(bags) for entry in bag}
    index = SlideIndex(entry.id for entry in entries)
    owned = defaultdict(list)
    for entry in entries:
        owned[entry.patient].append(entry)
    by_id = {entry.id: [entry] for entry in entries}
    splits = []
    absent: set[str] = set()
    unused: set[int] = set()
    withheld: set[str] = set()
    faults: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(dict)
    for listing in listings:
        parts: dict[str, set[Entry]] = {part: set() for part in PARTS}
        unknown = []
        for part, names in listing.parts.items():
            for name in names:
                slides = by_id.get(name) or [entries[number] for number in index.find(name)]
                theirs = owned.get(name, [])
                if not (found := (theirs or slides) if listing.of_patients else (slides or theirs)):
                    unknown.append(name)
                parts[part].update(found)
        left = set(entries).difference(*parts.values())
        unused.update(set(range(len(bags))) - {bag_of[e.id] for e in set(entries) - left})
        if findings.drop:
            withheld.update(_withhold_shared_patients(parts))
        if len(left) == len(entries):
            fault = "names no slide of the cohort", f"The cohort has {some(bag_of, 3)}"
            faults[fault][listing.origin] = unknown
        known = [name for entry in left for name in (entry.id, entry.patient) if name]
        if misses := near_misses(unknown, known):
            faults["spells ids in another way than the cohort", RESPELT][listing.origin] = misses
        elif len(left) < len(entries):
            for fault, culprits in _faults(parts, findings).items():
                faults[fault][listing.origin] = culprits
        numbers = [sorted({bag_of[entry.id] for entry in parts[part]}) for part in PARTS]
        splits.append(GivenSplit(*(np.array(part, dtype=np.int64) for part in numbers)))
        absent.update(map(slide_id, unknown))
    for (what, advice), origins in faults.items():
        (origin, culprits), *others = origins.items()
        named = f": {some(culprits)}" if culprits else ""
        also = f" The same goes for {counted(len(others), 'more split')}." if others else ""
        findings.errors.append(f"{origin} {what}{named}. {advice}.{also}")
    if absent:
        findings.notes.append(
            f"The given splits list {counted(len(absent), 'id')} with no slide in the cohort."
        )
    if unused:
        findings.notes.append(f"In no part of some given split: {counted(len(unused), 'bag')}.")
    if withheld:
        findings.notes.append(
            "The given splits share patients between parts. Their slides were left out of train, "
            "or of val if they are tested; the test parts are as given. This concerns "
            f"{counted(len(withheld), 'slide')} in one split or more: {some(sorted(withheld), 3)}."
        )
    return tuple(splits)


def _withhold_shared_patients(parts: dict[str, set[Entry]]) -> list[str]:
    """Keep each patient in the last part that has them, so the test part stays as published."""
    withheld = []
    for earlier, later in combinations(PARTS, 2):
        patients = {entry.patient for entry in parts[later] if entry.patient}
        leaking = {entry for entry in parts[earlier] - parts[later] if entry.patient in patients}
        parts[earlier] -= leaking
        withheld += [entry.id for entry in leaking]
    return withheld


def _faults(
    parts: Mapping[str, set[Entry]], findings: Findings
) -> dict[tuple[str, str], list[str]]:
    faults: dict[tuple[str, str], list[str]] = {}
    if not parts["train"]:
        faults["has no train part", "Add one"] = []
    if not parts["test"]:
        faults["has no test part", "Add one: validation slides never stand in for it"] = []
    for one, other in combinations(PARTS, 2):
        twice = parts[one] & parts[other]
        patients = [{entry.patient for entry in parts[part] - twice} for part in (one, other)]
        for noun, shared in (
            ("slide", {entry.id for entry in twice}),
            ("patient", set(filter(None, patients[0] & patients[1]))),
        ):
            if shared:
                advice = f"That leaks: keep each {noun} in one part"
                if noun == "patient" and findings.drop is False:
                    advice += f", or add --drop to leave their slides out of {one}"
                faults[f"has {noun}s in both {one} and {other}", advice] = sorted(shared)
    return faults


def _read_table(path: Path, column: str | None) -> list[Listing]:
    table = read_table(path, (*columns.SLIDE, *columns.PATIENT, *columns.SPLIT))
    # CLAM's `train`, or MIL_BASELINE's `train_slide_path`
    keys = {name: column_key(name).removesuffix("slidepath") for name in table.columns}
    lists = {_PART[key]: table[name] for name, key in keys.items() if key in _PART}
    if "train" in lists and not column:
        if {value.lower() for value in lists["train"]} <= {"true", "false"}:  # CLAM's _bool twin
            lists = {
                part: [r[0] for r, v in zip(table.rows, flags, strict=True) if v.lower() == "true"]
                for part, flags in lists.items()
            }
        return [Listing(str(path), {part: list(filter(None, ids)) for part, ids in lists.items()})]
    slide = table.find(None, (*columns.SLIDE, *columns.VAGUE_SLIDE))
    names = slide or table.find(None, columns.PATIENT)
    chosen = [table.column(column)] if column else split_columns(table)
    chosen = chosen or columns.fold_columns(table) or table.matching([*columns.SPLIT, "fold"])[:1]
    if not names or not chosen:
        raise InputError(
            f"{path} has the columns {some(filter(None, table.columns), 10)}. A split needs either "
            "train, val and test, or slide_id beside split or fold_0, fold_1 and so on."
        )
    rows = [[name] if name else [] for name in table[names]]
    return [
        listing
        for name in chosen
        for listing in from_column(f"Column '{name}' of {path}", table[name], rows, not slide)
    ]


def _read_json(path: Path) -> list[Listing]:
    text = read_text(path)
    try:
        # Numbers stay text, as ids do everywhere.
        splits = json.loads(text, parse_int=str, parse_float=str)["splits"]
        parts = [{part: split.get(f"{part}_patients") or [] for part in PARTS} for split in splits]
        if not parts or not all(isinstance(n, list) for split in parts for n in split.values()):
            raise TypeError("a list is expected")
        return [
            Listing(f"Split {n} of {path}", {p: list(map(clean, split[p])) for p in PARTS}, True)
            for n, split in enumerate(parts)
        ]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"Cannot read the splits in {path} ({error}). It must be JSON of the form "
            '{"splits": [{"train_patients": [...], "test_patients": [...]}]}.'
        ) from error
