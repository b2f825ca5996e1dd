import json
from itertools import zip_longest

import pytest

from tests import formats

PARTS = ["train"] * 6 + ["val"] * 2 + ["test"] * 4
EXPECTED = ([0, 1, 2, 3, 4, 5], [6, 7], [8, 9, 10, 11])


def parts(cohort):
    return [(s.train.tolist(), s.val.tolist(), s.test.tolist()) for s in cohort.splits]


def clam_rows(train, val, test):
    rows = zip_longest(train, val, test, fillvalue="")
    return [["", "train", "val", "test"], *([n, *row] for n, row in enumerate(rows))]


@pytest.fixture
def ids(slides):
    return [slide.id for slide in slides]


@pytest.fixture
def with_columns(slides, tmp_path):
    return lambda **columns: formats.write_labels(tmp_path / "more.csv", slides, **columns)


def test_a_clam_folder(load, table, ids, tmp_path):
    table(*clam_rows([*ids[:6], "gone"], ids[6:8], ids[8:]), name="clam/splits_2.csv")
    table(*clam_rows(ids[4:], [], ids[:2]), name="clam/splits_10.csv")
    table(["", "train", "val", "test"], ["normal", 4, 0, 2], name="clam/splits_2_descriptor.csv")
    flags = [[n, p == "train", p == "val", p == "test"] for n, p in zip(ids, PARTS, strict=True)]
    twin = table(["", "train", "val", "test"], *flags, name="clam/splits_2_bool.csv")
    cohort = load(splits=tmp_path / "clam")
    assert parts(cohort) == [EXPECTED, (list(range(4, 12)), [], [0, 1])]
    assert cohort.notes == (
        "The given splits list 1 id with no slide in the cohort.",
        "In no set of some given split: 2 bags.",
    )
    assert parts(load(splits=twin)) == [EXPECTED]
    assert parts(load(splits=twin, bag="patient")) == [([0, 1, 2], [3], [4, 5])]


def test_numeric_ids_in_ragged_columns(load, refusal, table, slides):
    slides[0].id, slides[11].id = "007", "12"
    cohort = load(splits=table(*clam_rows(["007", "s02"], [], ["12"])))
    assert [[cohort.bags[n] for n in part] for part in parts(cohort)[0]] == [
        ["007", "s02"],
        [],
        ["12"],
    ]
    assert "'12.0' is not '12'" in refusal(splits=table(*clam_rows(["007"], [], ["12.0", "s10"])))


def test_patho_bench_as_splits_and_as_labels(load, table, slides):
    other = ["test"] * 2 + ["train"] * 10
    rows = [[s.patient, s.id, s.label, *p] for s, *p in zip(slides, PARTS, other, strict=True)]
    path = table(["case_id", "slide_id", "KRAS", "fold_0", "fold_1"], *rows, name="task/k=all.tsv")
    expected = [EXPECTED, (list(range(2, 12)), [], [0, 1])]
    assert parts(load(splits=path.parent)) == parts(load(labels=path)) == expected


def test_torchmil_and_stamp_files(load, table, ids, tmp_path):
    torchmil = table(["bag_name", "split"], *zip(ids, PARTS, strict=True))
    assert parts(load(splits=torchmil)) == [EXPECTED]
    split = {"train_patients": ["p00", "p02"], "test_patients": ["p01"]}
    (tmp_path / "splits.json").write_text(json.dumps({"splits": [split]}))
    assert parts(load(splits=tmp_path / "splits.json")) == [([0, 1, 4, 5], [], [2, 3])]


def test_a_split_column_is_used_unasked_only_if_unmistakable(load, refusal, with_columns):
    cohort = load(labels=with_columns(Split=["Training"] * 6 + ["validation"] * 2 + ["TEST"] * 4))
    assert parts(cohort) == [EXPECTED]
    assert cohort.notes == ("The splits are the label table's: Split.",)
    assert not load(labels=with_columns(dataset=["a", "b"] * 6, fold=[0, 1] * 6, x=PARTS)).splits
    assert "'tset'" in refusal(labels=with_columns(split=[*PARTS[:-1], "tset"]))


def test_fold_numbers(load, with_columns):
    labels = with_columns(fold=[10] * 2 + ["2.0"] * 2 + [-1] * 8)
    rest = list(range(4, 12))
    expected = [([0, 1, *rest], [], [2, 3]), ([2, 3, *rest], [], [0, 1])]
    assert parts(load(labels=labels, split_column="fold")) == expected


def test_validation_never_stands_in_for_test(refusal, table, ids):
    assert "add --val-as-test" in refusal(splits=table(*clam_rows(ids[:6], ids[6:], [])))


def test_a_split_of_another_cohort(refusal, table):
    message = refusal(splits=table(*clam_rows(["x"], [], ["y"])))
    assert "names no slide of the cohort: x, y. The cohort has s00" in message


def test_a_slide_in_two_parts(refusal, table, ids):
    splits = table(*clam_rows(ids[:8], [], ids[6:]))
    assert "slides in both train and test: s06, s07" in refusal(splits=splits, drop=True)


def test_a_patient_in_two_parts(load, refusal, table, ids):
    splits = table(*clam_rows(ids[:5], ids[5:9], ids[9:]))
    message = refusal(splits=splits)
    assert "patients in both train and val: p02" in message
    assert "patients in both val and test: p04" in message
    cohort = load(splits=splits, drop=True)
    assert parts(cohort) == [([0, 1, 2, 3], [5, 6, 7], [9, 10, 11])]
    assert cohort.notes[0].endswith("s04, s08.")


def test_an_external_cohort(load, refusal, slides, tmp_path):
    def options():
        return {
            "features": formats.npz(tmp_path / "ours", slides[4:]),
            "labels": formats.write_labels(tmp_path / "ours.csv", slides[4:]),
            "test_features": formats.stamp(tmp_path / "theirs", slides[:4]),
            "test_labels": formats.write_labels(tmp_path / "theirs.csv", slides[:4]),
        }

    cohort = load(**options())
    assert parts(cohort) == [(list(range(4, 12)), [], [0, 1, 2, 3])]
    assert cohort.store.digest == load().store.digest
    slides[0].patient, slides[1].features, slides[2].label = "p05", slides[7].features, "Tumor"
    message = refusal(**options())
    assert "patients in both train and test: p05" in message
    assert "s01 (as s07)" in message
    assert "lacks: Tumor" in message


@pytest.mark.parametrize("name", ["{part}_{n}.csv", "fold_{n}/{part}.csv", "{n}-{part}-ids.txt"])
def test_one_file_for_each_set(load, table, ids, tmp_path, name):
    other = ([4, 5, 6, 7], [2, 3], [0, 1])
    header = [] if name.endswith(".txt") else [["label", "slide_id"]]
    for n, split in [(2, EXPECTED), (10, other)]:
        for part, members in zip(["train", "valid", "test"], split, strict=True):
            rows = [["x", ids[m]][not header :] for m in members]
            table(*header, *rows, name="splits/" + name.format(part=part, n=n))
    assert parts(load(splits=tmp_path / "splits")) == [EXPECTED, other]


def test_a_split_may_use_any_of_a_patients_ids(load, table, with_columns):
    labels = with_columns(mrn=[f"m{n // 2}" for n in range(12)])
    splits = table(*clam_rows(["m0", "m1", "p02"], ["m3"], ["m4", "m5"]))
    assert parts(load(labels=labels, splits=splits)) == [EXPECTED]
