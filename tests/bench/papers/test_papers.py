import pytest

from bench.papers.layouts import DOCUMENTS
from bench.papers.published import Published
from bench.protocol.entrants import Entrant
from bench.protocol.suite import Suite
from bench.trials.controls import CONTROLS
from milzoo.errors import InputError

TABLES = [table for tables in DOCUMENTS.values() for table in tables]


@pytest.mark.parametrize("table", [t for t in TABLES if t.card], ids=lambda table: table.title)
def test_every_row_that_is_compared_has_its_published_figures(table):
    cells = Published.read(table.card).cells
    compared = [line.name for line in table.lines if line.comparable or not line.key]
    assert {(name, column.title) for name in compared for column in table.columns} <= cells.keys()
    if not table.optional:
        assert {name for name, _ in cells} == set(compared)


@pytest.mark.parametrize("name", ["sparseconvmil-table-1", "classic"])
def test_a_suites_own_poolers_complete_its_table(name):
    for table in DOCUMENTS[name]:
        for column in table.columns:
            suite = Suite.load(column.suite).file
            assert {line.key for line in table.lines} - {None} <= set(suite.poolers)
            assert suite.reference in suite.poolers


def test_each_pooler_is_written_as_the_leaderboards_label_it():
    keys = {line.key for t in TABLES if not t.sweep for line in t.lines} - {None, *CONTROLS}
    assert {Entrant.parse(key).label for key in keys} == keys


def test_figures_are_read_as_printed_with_their_source():
    published = Published.read("crc")
    assert published.cells["Proposed", "Accuracy"] == "0.944 ± 0.019"
    assert published.source.startswith("Lerousseau")
    assert published.source.endswith("classification, 2021, Table 1.")
    with pytest.raises(InputError, match=r"datasets/fox\.md lacks"):
        Published.read("fox")
