"""Rows under their methods' published names, and the BibTeX entries to cite for them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from bench.output.markup import TextTable


class Citation(NamedTuple):
    """`name` is the method's in print. The `key` is its paper's, as in `ilse2018attentionbased`."""

    name: str
    key: str
    entry: str


def display_name(row: str) -> str:
    """`ABMIL (hidden=64) on uni` for `attention:hidden=64 on uni`. A plugin keeps its own name."""
    pooler, options, rest = _parts(row)
    name = _citations()[pooler].name if pooler in _citations() else pooler
    if pooler == "clam" and "branches=multi" in options:
        name, options = "CLAM-MB", options.replace("branches=multi", "").replace(",,", ",")
    options = options.strip(",")
    return name + f" ({options.replace(',', ', ')})" * bool(options) + rest


def bibliography(rows: Iterable[str]) -> str:
    entries = {found.key: found.entry for row in rows if (found := _citation(row))}
    return "\n".join(entries.values())


def latex_table(table: TextTable, rows: Sequence[str], caption: str, label: str) -> str:
    """A table whose lines start with the names of `rows`, with their methods named and cited."""
    lines = [
        [display_name(row) + line[0].removeprefix(row), *line[1:]]
        for row, line in zip(rows, table.rows, strict=True)
    ]
    cite = {at: found.key for at, row in enumerate(rows) if (found := _citation(row))}
    return replace(table, rows=lines, header=["Method", *table.header[1:]]).latex(
        caption, label, cite
    )


def _parts(row: str) -> tuple[str, str, str]:
    label, on, features = row.partition(" on ")
    pooler, _, options = label.partition(":")
    return pooler, options, on + features


def _citation(row: str) -> Citation | None:
    return _citations().get(_parts(row)[0])


@cache
def _citations() -> dict[str, Citation]:
    """By pooler. In `references.bib`, each has an entry under its name, with a field a line."""
    text = (files("milzoo") / "poolers" / "references.bib").read_text("utf-8")
    found: dict[str, Citation] = {}
    for kind, pooler, body in re.findall(r"^@(\w+)\{(.+?),\n(.*?)^\}", text, re.M | re.S):
        fields = dict(re.findall(r"^ *(\w+) = \{(.*)\},?$", body, re.M))
        author, word = (re.sub(r"[^a-z, ]", "", fields[f].lower()) for f in ("author", "title"))
        key = re.sub(r"\W", "", author.split(",")[0] + fields["year"] + word.split()[0])
        entry = f"@{kind}{{{key},\n" + re.sub(r".*shorttitle.*\n", "", body) + "}\n"
        found[pooler] = Citation(fields["shorttitle"], key, entry)
    return found
