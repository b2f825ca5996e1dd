"""Reading each kind of target from the cells of a table."""

import pytest

from milzoo.errors import InputError
from milzoo.tasks.classification.labels import ClassReader
from milzoo.tasks.missing import is_missing
from milzoo.tasks.numbers import read_numbers
from milzoo.tasks.reading import NoLabel
from milzoo.tasks.survival.labels import SurvivalReader


def test_markers_of_a_missing_value():
    markers = ["", "NA", "n/a", "#N/A", "NaN", "<NA>", "'--", "--", "?", ".", "-999", "_missing"]
    markers += ["[Not Available]", "[Discrepancy]", "[Unknown]", "not reported", "Not_Evaluated"]
    assert [cell for cell in markers if not is_missing(cell)] == []
    assert not any(
        map(is_missing, ["None", "0", "-1", "normal", "not mutated", "no", "NAT1", "N0"])
    )


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1.5", "-2", "1e3", "\u22120.25", "+.5"], [1.5, -2, 1000, -0.25, 0.5]),
        (["61,5", "1,234", "7"], [61.5, 1.234, 7]),
        (["1.234,5", "2.000", "1,2E+03"], [1234.5, 2000, 1200]),
        (["1,234.5", "2,000", "1,000,000"], [1234.5, 2000, 1e6]),
        (["1 234", "1'234.5", "(2)", "3-", "\uff11\uff0e5"], [1234, 1234.5, -2, -3, 1.5]),
        (["1.234", "5.678", "9"], [1.234, 5.678, 9]),
        (["12%", "7.5 %", "NA"], [12, 7.5, NoLabel.MISSING]),
        (["1", ">90", "inf", "1e999", "1_0", "12%", "1.2.3"], [1, *[NoLabel.NOT_A_NUMBER] * 6]),
    ],
)
def test_numbers(cells, numbers):
    assert read_numbers(cells, "It") == numbers


@pytest.mark.parametrize("cells", [["1,234", "567"], ["1.234", "567"], ["1.5", "2,5"]])
def test_numbers_that_could_be_read_in_two_ways(cells):
    with pytest.raises(InputError, match=cells[0]):
        read_numbers(cells, "It")


def outcomes(role, name, cells):
    return [event for _, event in SurvivalReader({"time": "t", role: name}).read(["5", "9"], cells)]


@pytest.mark.parametrize(
    ("role", "name", "died", "alive"),
    [
        ("event", "OS", "1", "0"),
        ("censoring", "censorship", "0.0", "1.0"),
        ("event", "OS_STATUS", "1:DECEASED", "0:LIVING"),
        ("event", "Disease Free Status", "1:Recurred/Progressed", "0:DiseaseFree"),
        ("event", "DSS_STATUS", "1:DEAD WITH TUMOR", "0:ALIVE OR DEAD TUMOR FREE"),
        ("event", "vital_status", "Dead", "Alive"),
        ("event", "died", "TRUE", "False"),
        ("censoring", "isAlive", "no", "yes"),
        ("censoring", "censoring", "event", "censored"),
        ("event", "Censor (alive=0; dead=1)", "1", "0"),
        ("censoring", "status", "0", "1"),
    ],
)
def test_who_died(role, name, died, alive):
    assert outcomes(role, name, [died, alive]) == [True, False]


@pytest.mark.parametrize(
    ("role", "name", "cells", "cause"),
    [
        ("event", "censorship", "01", "Give it as --censored-column"),
        ("event", "OS_censored", "01", "Give it as --censored-column"),
        ("event", "alive", "01", "Give it as --censored-column"),
        ("event", "status (1=alive)", "01", "Give it as --censored-column"),
        ("censoring", "OS", "01", "Give it as --event-column"),
        ("censoring", "os_event", "01", "Give it as --event-column"),
        ("censoring", "x", ["1:DECEASED", "0:LIVING"], "does not fit"),
        ("event", "x", ["0:DECEASED", "1:LIVING"], "does not fit"),
        ("censoring", "vital_status", ["Dead", "Alive"], "does not fit"),
        ("event", "status", "12", "1 and 2"),
        ("event", "status", ["Dead", "moved"], "'moved'"),
    ],
)
def test_an_outcome_is_never_guessed(role, name, cells, cause):
    with pytest.raises(InputError, match=cause):
        outcomes(role, name, list(cells))


def classes(counts, **options):
    reader = ClassReader({"label": "y"}, **options)
    labels = reader.read([str(name) for name, count in counts.items() for _ in range(count)])
    return reader.build(labels, [])[0].classes


@pytest.mark.parametrize("typo", ["LAUD", "LUD", "LUADD", "LUAF", "LUAD?", "LUAD (revised)"])
def test_a_rare_near_twin_is_asked_about(typo):
    counts = {"LUAD": 18, "LUSC": 20, typo: 2}
    with pytest.raises(InputError, match="typing error for 'LUAD'"):
        classes(counts)
    assert classes(counts, classes=tuple(counts)) == tuple(counts)


@pytest.mark.parametrize(
    "counts",
    [
        {"KIRC": 50, "KIRP": 2, "LumA": 40, "LumB": 3},
        {"Stage I": 50, "Stage II": 2, "Stage IV": 2, "Stage IA": 1},
        {"pT1": 50, "pT4": 2, "pT1a": 2, "3+3": 30, "3+4": 2},
        {"HER2-": 50, "HER2+": 3, "type A": 30, "type B": 2},
        {"typical": 30, "atypical": 20},
        {"+": 5, "-": 5},
        {"tumour": 30, "non-tumour": 3},
        dict.fromkeys(range(32), 5),
        dict.fromkeys(range(6, 11), 2),
    ],
)
def test_classes_that_are_meant(counts):
    assert set(classes(counts)) == set(map(str, counts))


@pytest.mark.parametrize(
    "counts", [dict.fromkeys(range(35, 90), 9), {n: 200 // (n + 1) ** 2 + 1 for n in range(20)}]
)
def test_a_measurement_is_no_set_of_classes(counts):
    with pytest.raises(InputError, match="--task regression"):
        classes(counts)
    assert len(classes(counts, asked_for=True)) == len(counts)
