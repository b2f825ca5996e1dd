"""Who each slide's patient is, and where they were seen.

Two slides are of one patient if they share a value in any column that names a person, however it
is spelt, or a TCGA barcode, or are linked through other slides in that way.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TypeVar

from milzoo.data.columns import words
from milzoo.data.ids import barcode, id_keys
from milzoo.data.table import column_key
from milzoo.errors import counted, some
from milzoo.tasks.missing import is_missing

_Item = TypeVar("_Item", bound=Hashable)
_NOBODY = re.compile(r"none|anon|anonymous|anonymi[sz]ed|redacted|removed|x{3,}|-1(\.0)?|0{4,}")


@dataclass(frozen=True)
class PersonColumns:
    """What one table says of people: the slide of each row, and some columns' cells by name."""

    slides: Sequence[str]
    cells: Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Patients:
    """
    Attributes:
        names: The patient of each slide that has one.
        aliases: For each slide, all that the tables call its patient.
        columns: The columns that were used.
    """

    names: dict[str, str]
    aliases: dict[str, set[str]]
    columns: list[str]


def is_placeholder(cell: str) -> bool:
    return is_missing(cell) or bool(_NOBODY.fullmatch(cell.casefold()))


def linked(pairs: Iterable[tuple[_Item, _Item]]) -> dict[_Item, _Item]:
    """For each item, one that stands for all those to which a chain of `pairs` leads."""
    parent: dict[_Item, _Item] = {}

    def root(item: _Item) -> _Item:
        while parent.setdefault(item, item) != item:
            parent[item] = item = parent[parent[item]]
        return item

    for one, other in pairs:
        parent[root(one)] = root(other)
    return {item: root(item) for item in parent}


def find_patients(tables: Sequence[PersonColumns], chosen: bool, notes: list[str]) -> Patients:
    """`chosen` says that the user named each table's first column, which names the patients."""
    columns = [_usable(table, chosen) for table in tables]
    keys = id_keys(value for table in columns for pairs in table.values() for _, value in pairs)
    # A node is a slide, a barcode, or a value of one column: case 12 is not record number 12.
    links: list[tuple[tuple[object, ...], tuple[object, ...]]] = []
    offers: dict[str, list[tuple[int, str]]] = defaultdict(list)  # names for a slide, with ranks
    for number, (table, usable) in enumerate(zip(tables, columns, strict=True)):
        for rank, (name, pairs) in enumerate(usable.items(), 1):
            for slide, value in pairs:
                links.append(((slide,), (number, name, keys[value])))
                offers[slide].append((rank, value))
        for slide in dict.fromkeys(table.slides):
            for rank, value in [*offers[slide], (len(usable) + 1, slide)]:
                if code := barcode(value):
                    links.append(((slide,), ("barcode", code.patient)))
                    offers[slide].append((0 if rank == 1 else rank, code.patient))
    if len(columns) == 2:
        links += _across(columns[0], columns[1], keys)
    roots, members = linked(links), defaultdict(list)
    for slide in sorted(filter(offers.get, offers)):
        members[roots[slide,]].append(slide)
    names, taken, merged = dict[str, str](), set[str](), []
    for slides in members.values():
        own = sorted({min(offers[slide]) for slide in slides})
        name = own[0][1] if own[0][1] not in taken else f"{own[0][1]} ({slides[0]})"
        taken.add(name)
        names |= dict.fromkeys(slides, name)
        merged += [slides] * (len({value for rank, value in own if rank == own[0][0]}) > 1)
    if merged:
        notes.append(
            f"{counted(len(merged), 'patient')} had several ids or spellings, which count as one: "
            f"those of the slides {some((slides[0] for slides in merged), 3)}."
        )
    aliases = {slide: {value for _, value in offers[slide]} for slide in names}
    return Patients(names, aliases, list(dict.fromkeys(name for each in columns for name in each)))


def find_sites(cells: Mapping[str, str], notes: list[str]) -> dict[str, str]:
    """Each slide's site under one spelling. `NA` is the code of one of TCGA's."""
    known = {slide: site for slide, site in cells.items() if site == "NA" or not is_missing(site)}
    keys, spellings = id_keys(known.values()), defaultdict(list)
    for site, key in keys.items():
        spellings[key].append(site)
    if several := [" = ".join(names) for names in spellings.values() if len(names) > 1]:
        notes.append(f"Spellings that count as one site: {some(several, 3)}.")
    return {slide: spellings[keys[site]][0] for slide, site in known.items()}


def sites_of_bags(sites: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """One name for each bag's `sites`. Sites that share a bag get one name, as in `A + B`."""
    roots, members = linked((own[0], site) for own in sites for site in own), defaultdict(list)
    for site in sorted(roots):
        members[roots[site]].append(site)
    return tuple(" + ".join(members[roots[own[0]]]) for own in sites)


def _usable(table: PersonColumns, chosen: bool) -> dict[str, list[tuple[str, str]]]:
    """Each column's slides and values, with the column that best names the patients first."""
    usable: dict[str, list[tuple[str, str]]] = {}
    for name, cells in table.cells.items():
        blank = set(filter(is_placeholder, set(cells)))
        pairs = [pair for pair in zip(table.slides, cells, strict=True) if pair[1] not in blank]
        if (chosen and not usable) or not _names_nobody(pairs):
            usable[name] = pairs
    # Beside `patient_id`, `case_no` may count each patient's cases, and `donor` say living or dead.
    names = list(usable)
    for name in names[1:] if names and "case" not in words(names[0]) else ():
        vague = "case" in words(name) or (len(words(name)) == 1 and column_key(name) != "mrn")
        if vague and _is_category([value for _, value in usable[name]]):
            del usable[name]
    if chosen:
        return usable
    # Of the fullest columns, the one with the fewest values: the person's, and not the case's.
    return dict(sorted(usable.items(), key=lambda c: (-len(c[1]), len({v for _, v in c[1]}))))


def _names_nobody(pairs: Sequence[tuple[str, str]]) -> bool:
    """`case` may say case or control, and TCGA's `patient_id` is only the end of the barcode."""
    values = {value.casefold().removesuffix(".0") for _, value in pairs}
    if len(pairs) > 4 and values <= {"0", "1", "yes", "no", "true", "false", "case", "control"}:
        return bool(pairs)
    return bool(pairs) and all(
        (code := barcode(slide)) and code.patient[-4:] == value.upper().zfill(4)
        for slide, value in pairs
    )


def _is_category(cells: Sequence[str]) -> bool:
    values = set(cells)
    plain = all(len(value) == 1 or not re.search(r"\d", value) for value in values)
    return plain and len(values) < min(5, len(cells) / 5)


def _across(
    ours: Mapping[str, list[tuple[str, str]]],
    theirs: Mapping[str, list[tuple[str, str]]],
    keys: Mapping[str, str],
) -> Iterable[tuple[tuple[object, ...], tuple[object, ...]]]:
    """Equal values in a training and a test table are one person, whatever the columns' names.

    Only bare numbers are not compared with those of another column when theirs has a namesake.
    """
    shared = set(map(column_key, ours)) & set(map(column_key, theirs))
    for one, other in product(ours, theirs):
        names = {column_key(one), column_key(other)}
        for key in {keys[v] for _, v in ours[one]} & {keys[v] for _, v in theirs[other]}:
            if len(names) == 1 or not names & shared or not key.isdecimal() or len(key) > 4:
                yield (0, one, key), (1, other, key)
