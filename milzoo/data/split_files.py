"""Reading the splits that come with a cohort, from files or from a column of a table."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from milzoo.data import columns
from milzoo.data.table import Table, clean, column_key, read_table, read_text
from milzoo.data.walk import find_files
from milzoo.errors import InputError, some
from milzoo.tasks.classification.labels import class_name

PARTS = ("train", "val", "test")
_PART = {part: part for part in PARTS} | {
    "training": "train",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "testing": "test",
    "holdout": "test",
}
_PART_IN_NAME = re.compile(rf"(?<![a-z])({'|'.join(_PART)})(?![a-z])", re.IGNORECASE)
_EXTENSIONS = ("csv", "tsv", "xlsx", "json", "txt", "gz", "zip")


@dataclass(frozen=True)
class NamedSplit:
    """A split as its file has it: the slides, or the patients, named for each set."""

    origin: str
    parts: Mapping[str, Sequence[str]]
    of_patients: bool = False


def read_splits(path: Path, column: str | None = None) -> list[NamedSplit]:
    """The splits in a file, or in the files of a folder."""
    if not path.is_dir():
        return _read_json(path) if path.suffix.lower() == ".json" else _read_table(path, column)
    files = [
        file
        for file in find_files(path, _EXTENSIONS)
        if not file.name.startswith("~") and not re.search(r"_(bool|descriptor)\.", file.name)
    ]
    files.sort(key=lambda f: (list(map(int, re.findall(r"\d+", str(f.relative_to(path))))), f))
    top = [file for file in files if file.parent == path and file.suffix.lower() != ".txt"]
    whole = [file for file in top if len(_PART_IN_NAME.findall(file.name)) != 1]
    usual = [file for file in whole if re.match("split|k=all", file.name, re.IGNORECASE)]
    if not usual and (splits := _read_one_file_per_part(path, files)):
        return splits
    if not top:
        raise InputError(f"{path} holds no split files, such as splits_0.csv or train_0.csv.")
    return [split for file in usual or top for split in read_splits(file, column)]


def split_columns(table: Table, tested: str = "test") -> list[str]:
    """The columns that are unmistakably splits: usual names that hold train and `tested`."""

    def is_split(name: str) -> bool:
        return {"train", tested} <= {_PART.get(column_key(value)) for value in set(table[name])}

    if any(map(is_split, folds := columns.fold_columns(table))):
        return folds
    found = list(filter(is_split, table.matching(columns.SPLIT)))
    if len(found) > 1:
        raise InputError(f"{table.path} has the splits {some(found)}. Name one in --split-column.")
    return found


def from_column(
    origin: str, values: Sequence[str], names: Sequence[Sequence[str]], of_patients: bool = False
) -> list[NamedSplit]:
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
            "It must say train, val or test, or give fold numbers. A blank is in no set."
        )
    else:
        ways = {origin: {value: _PART[column_key(value)] for value in distinct}}
    return [
        NamedSplit(
            title,
            {part: [n for v, row in rows if way[v] == part for n in row] for part in PARTS},
            of_patients,
        )
        for title, way in ways.items()
    ]


def _read_one_file_per_part(folder: Path, files: Sequence[Path]) -> list[NamedSplit]:
    """`train_0.csv` beside `test_0.csv`, or `fold_0/train.txt` beside `fold_0/test.txt`."""
    splits: dict[Path, dict[str, Path]] = defaultdict(dict)
    for file in files:
        if len(found := _PART_IN_NAME.findall(file.name)) == 1:
            split = splits[file.with_name(_PART_IN_NAME.sub("*", file.name))]
            split[_PART[found[0].lower()]] = file
    if not any("train" in parts and len(parts) > 1 for parts in splits.values()):
        return []
    # A set with one file in all is that of every split, as in `train_0`, `train_1` and `test`.
    trained = {origin: parts for origin, parts in splits.items() if "train" in parts}
    loose = [pair for parts in splits.values() if "train" not in parts for pair in parts.items()]
    if len(dict(loose)) < len(loose):
        raise InputError(
            f"In {folder}, no training file goes with {some(f.name for _, f in loose)}."
        )
    named = []
    for origin, parts in trained.items():
        lists = {part: _read_list(file) for part, file in (dict(loose) | parts).items()}
        ids = {part: names for part, (names, _) in lists.items()}
        named.append(NamedSplit(str(origin), ids, lists["train"][1]))
    return named


def _read_list(path: Path) -> tuple[list[str], bool]:
    """The ids in a table or a bare list, and whether they are patients'."""
    if not _has_header(path):
        lines = (re.split("[,;\t]", line)[0] for line in read_text(path).splitlines())
        return list(filter(None, (clean(line).strip('"') for line in lines))), False
    table = read_table(path, columns.EVERY)
    slide = table.find(None, (*columns.SLIDE, *columns.VAGUE_SLIDE))
    if not (names := slide or table.find(None, columns.PATIENT)):
        raise InputError(f"{path} has no column of slides or patients, such as slide_id.")
    return list(filter(None, table[names])), not slide


def _has_header(path: Path) -> bool:
    if path.suffix.lower() == ".xlsx":
        return True
    cells = re.split("[,;\t\r\n]", read_text(path)[:2000])
    return not set(map(column_key, columns.EVERY)).isdisjoint(map(column_key, cells))


def _read_table(path: Path, column: str | None) -> list[NamedSplit]:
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
        return [
            NamedSplit(str(path), {part: list(filter(None, ids)) for part, ids in lists.items()})
        ]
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
        split
        for name in chosen
        for split in from_column(f"Column '{name}' of {path}", table[name], rows, not slide)
    ]


def _read_json(path: Path) -> list[NamedSplit]:
    text = read_text(path)
    try:
        # Numbers stay text, as ids do everywhere.
        splits = json.loads(text, parse_int=str, parse_float=str)["splits"]
        parts = [{part: split.get(f"{part}_patients") or [] for part in PARTS} for split in splits]
        if not parts or not all(isinstance(n, list) for split in parts for n in split.values()):
            raise TypeError("a list is expected")
        return [
            NamedSplit(f"Split {n} of {path}", {p: list(map(clean, split[p])) for p in PARTS}, True)
            for n, split in enumerate(parts)
        ]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"Cannot read the splits in {path} ({error}). It must be JSON of the form "
            '{"splits": [{"train_patients": [...], "test_patients": [...]}]}.'
        ) from error
