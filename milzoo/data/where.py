"""Choosing a table's rows by conditions of the form COLUMN=VALUE[,VALUE...]."""

from collections.abc import Collection, Iterator, Sequence

from milzoo.data.table import Table, clean
from milzoo.errors import InputError, some
from milzoo.tasks.classification.labels import class_name


def where_columns(conditions: Sequence[str]) -> list[str]:
    for condition in conditions:
        if "=" not in condition[1:]:
            raise InputError(f"Write --where {condition} as COLUMN=VALUE or COLUMN=VALUE,VALUE.")
    return [clean(condition.partition("=")[0]) for condition in conditions]


def rows_where(table: Table, conditions: Sequence[str], external: bool = False) -> set[int]:
    """The rows that meet all `conditions`. An `external` test table may lack a column or value."""
    rows = set(range(len(table.rows)))
    for name, condition in zip(where_columns(conditions), conditions, strict=True):
        if external and not table.matching([name]):
            continue
        cells = table[name]
        keys = {cell: _key(cell) for cell in sorted(set(cells))}
        present = set(keys.values())
        wanted = {_key(value): value for value in _values(condition.partition("=")[2], present)}
        if not external and (absent := [wanted[key] for key in wanted if key not in present]):
            raise InputError(
                f"No row of {table.path} has {some(map(repr, absent))} in the column "
                f"'{table.column(name)}'. It holds {some(map(repr, keys), 40)}."
            )
        rows = {row for row in rows if keys[cells[row]] in wanted}
    if not rows:
        raise InputError(f"No row of {table.path} meets all of --where {' '.join(conditions)}.")
    return rows


def _key(value: str) -> str:
    return ",".join(map(str.strip, class_name(clean(value)).casefold().split(",")))


def _values(text: str, present: Collection[str]) -> Iterator[str]:
    """`text` cut at its commas, except inside a value of the table such as `Carcinoma, NOS`."""
    pieces = text.split(",")
    while pieces:
        fitting = (n for n in range(len(pieces), 1, -1) if _is_value(pieces[:n], present))
        count = next(fitting, 1)
        yield ",".join(pieces[:count])
        del pieces[:count]


def _is_value(pieces: list[str], present: Collection[str]) -> bool:
    """`1,0` is two values, though a cell that holds it is the number 1."""
    return "," in (key := _key(",".join(pieces))) and key in present
