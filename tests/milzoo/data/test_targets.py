"""Survival and regression tables, choosing rows, and the tables of TCGA as they are published."""

import gzip
import pickle
import zipfile

import numpy as np
import pytest

from milzoo.data.load import cohort_from_arrays, load_cohort
from milzoo.data.source import CohortSource
from tests import formats

TIMES = [10 * (n // 2) for n in range(12)]
EVENTS = [n // 2 % 2 for n in range(12)]
SURVIVAL = {"time_column": "days", "event_column": "dead"}


@pytest.fixture
def more(slides, tmp_path):
    return lambda **columns: formats.write_labels(tmp_path / "more.csv", slides, **columns)


def test_survival_has_a_bag_for_each_patient(load, more):
    labels = more(days=TIMES, dead=EVENTS, censorship=[1 - event for event in EVENTS])
    cohort = load(labels=labels, **SURVIVAL)
    assert cohort.labels.tolist() == [[0, 0], [10, 1], [20, 0], [30, 1], [40, 0], [50, 1]]
    assert (cohort.task.target, cohort.notes) == ("days, dead", ("Kept 1 bag with a time of 0.",))
    roles = {"slide": "slide_id", "time": "days", "event": "dead", "patient": "case_id"}
    assert cohort.columns == roles
    reverse = load(labels=labels, time_column="days", censored_column="censorship")
    assert reverse.labels.tolist() == cohort.labels.tolist()
    assert len(load(labels=labels, **SURVIVAL, bag="slide").bags) == 12


@pytest.mark.parametrize(
    ("columns", "options", "cause"),
    [
        ({"days": [-3, -3, *TIMES[2:]]}, {}, "2 slides with a negative time: s00 (-3, 0)"),
        ({"days": ["", "", *TIMES[2:]]}, {}, "2 slides with no label: s00"),
        ({"days": ["soon", *TIMES[1:]]}, {}, "not a number: s00 (soon, 0)"),
        ({"dead": [0] * 12}, {}, "has no event in 6 bags"),
        ({"days": range(12)}, {}, "use --bag slide"),
        ({}, {"event_column": None}, "either --event-column"),
        ({}, {"censored_column": "dead"}, "either --event-column"),
        ({}, {"task": "regression"}, "Leave out --task regression"),
        ({}, {"ordered": True}, "--ordered is for classes"),
    ],
)
def test_survival_tables_that_are_refused(refusal, more, columns, options, cause):
    labels = more(**{"days": TIMES, "dead": EVENTS} | columns)
    assert cause in refusal(labels=labels, **SURVIVAL | options)


def test_rows_are_chosen_and_the_rest_is_counted(load, refusal, more, tmp_path):
    kinds = ["LUAD"] * 4 + ["Carcinoma, NOS"] * 4 + ["KIRC"] * 4
    labels = more(type=kinds, score=["NA", *(f"{n},5" for n in range(11))])
    load()
    (tmp_path / "features" / "s11.npz").unlink()
    options = {"labels": labels, "label_column": "score", "task": "regression"}
    for where in (["type=luad,Carcinoma, NOS"], {"Type": ["LUAD", "Carcinoma, NOS"]}):
        cohort = load(**options, where=where, skip_unlabelled=True)
        assert cohort.labels.tolist() == [n + 0.5 for n in range(7)]
    unchosen = [(f"s{n:02}", "values that --where does not choose") for n in (8, 9, 10)]
    assert cohort.dropped == (("s00", "no label"), *unchosen)
    assert "'LUSC' in the column 'type'" in refusal(**options, where="type=LUAD,LUSC")
    assert "no column 'kind'" in refusal(**options, where="kind=LUAD")
    assert "meets all of" in refusal(**options, where=["type=LUAD", "case_id=p05"])
    assert "COLUMN=VALUE" in refusal(**options, where="LUAD")
    cohort = load(labels=labels, label_column="type", classes=["LUAD", "Carcinoma, NOS"])
    assert cohort.notes == ("Left out 4 slides with a label that is not in --classes.",)


def test_val_as_test(load, refusal, more):
    labels = more(split=["train"] * 8 + ["val"] * 4)
    cohort = load(labels=labels, val_as_test=True)
    (split,) = cohort.splits
    assert (len(split.train), len(split.val), split.test.tolist()) == (8, 0, [8, 9, 10, 11])
    assert "validation sets are the test sets" in cohort.notes[-1]
    assert "needs ready splits" in refusal(val_as_test=True)
    labels = more(split=["train"] * 8 + ["val", "val", "test", "test"])
    assert "has a test set" in refusal(labels=labels, val_as_test=True)


def test_patho_bench_says_what_its_task_is(load, refusal, table, slides, tmp_path):
    header = ["case_id", "slide_id", "OS", "OS_event", "OS_days", "fold_0"]
    parts = ["train"] * 8 + ["test"] * 4
    rows = zip(slides, EVENTS, TIMES, parts, strict=True)
    rows = [[s.patient, s.id, 4 * event + 1, event, *rest] for s, event, *rest in rows]
    labels = table(header, *rows, name="OS/k=all.tsv")
    assert "--time-column OS_days" in refusal(labels=labels, label_column="OS")
    config = "sample_col: case_id\ntask_col: 'OS'\ntask_type: {}\nlabel_dict:\n  0: a\n"
    (tmp_path / "OS" / "config.yaml").write_text(config.format("survival"))
    assert load(labels=labels).labels[:, 0].tolist() == TIMES[::2]
    assert len(load(splits=labels.parent).bags) == 6
    assert "This run scores slides" in load(labels=labels, bag="slide").notes[0]


PATIENTS = [f"TCGA-AB-A00{n}" for n in range(8)]  # the last two have no slide
STATUS = ["Positive", "Negative"] * 2 + ["Positive", "[Not Evaluated]", "Positive", "Negative"]
ROWS = list(zip(PATIENTS, STATUS, strict=True))
TCGA_TABLES = {
    "gdc": [
        ["cases.case_id", "cases.submitter_id", "er"],
        *([f"uuid-{p}", p, er] for p, status in ROWS for er in ("'--", status)),
    ],
    "biotab": [
        ["bcr_patient_uuid", "bcr_patient_barcode", "er", "patient_id"],
        ["bcr_patient_uuid", "bcr_patient_barcode", "er_long", "patient_id"],
        ["CDE_ID:", "CDE_ID:2", "CDE_ID:3", "CDE_ID:"],
        *([f"uuid-{p}", p, status, p[-4:]] for p, status in ROWS),
    ],
    "cbioportal": [
        ["#Patient Identifier", "ER"],
        ["#STRING", "STRING"],
        ["PATIENT_ID", "ER"],
        *ROWS,
    ],
    "samples": [["Patient ID", "Sample ID", "ER"], *([p, f"{p}-01", status] for p, status in ROWS)],
}


@pytest.mark.parametrize("kind", TCGA_TABLES)
def test_a_table_of_tcga_patients_runs_as_it_is(load, table, slides, kind):
    for n, slide in enumerate(slides):
        slide.id = f"{PATIENTS[n // 2]}-{'11A' if n == 1 else '01Z'}-00-DX{n % 2}"
    cohort = load(labels=table(*TCGA_TABLES[kind], name="t.tsv"), label_column="er")
    assert cohort.patients == tuple(PATIENTS[n // 2] for n in range(10) if n != 1)
    assert cohort.labels.tolist() == [1, 0, 0, 1, 1, 0, 0, 1, 1]
    assert [slide for slide, _ in cohort.dropped] == [slides[n].id for n in (1, 10, 11)]
    assert "Not used: 2 patients with no slide." in cohort.notes


def test_compressed_tables(load, refusal, tmp_path):
    expected, content = load().labels.tolist(), (tmp_path / "labels.csv").read_bytes()
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(content))
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("../t.csv.zip", content)  # as HIPT's are
        archive.writestr("__MACOSX/._t.csv", b"\0")
    for name in ("t.csv.gz", "t.zip"):
        assert load(labels=tmp_path / name).labels.tolist() == expected
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(content)[:-20])
    assert "Cannot read" in refusal(labels=tmp_path / "t.csv.gz")
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"slide,label\n" + b"s,a\n" * 1_100_000))
    assert "more rows than the limit" in refusal(labels=tmp_path / "t.csv.gz")


@pytest.mark.parametrize("bag", ["slide", "patient"])
def test_targets_share_a_store_and_keep_their_digests(load, more, slides, tmp_path, bag):
    root = formats.torchmil(tmp_path / "f", slides, tile_labels=True)
    values = {"a": [0, 1, 4, 5, 6, 7], "b": [2, 3, 4, 5, 10, 11], "c": range(12)}
    columns = {t: [n // 2 if n in own else "" for n in range(12)] for t, own in values.items()}
    source = {"features": root, "labels": more(**columns), "task": "regression", "bag": bag}
    for target in values:
        study = CohortSource(**source, label_column=target, skip_unlabelled=True)
        view = load_cohort(study, tmp_path / "study", share=True).store
        view = pickle.loads(pickle.dumps(view))
        alone = load(**source, label_column=target, drop=True).store
        assert (view.digest, view.sizes.tolist()) == (alone.digest, alone.sizes.tolist())
        rows = np.concatenate([o + np.arange(n) for o, n in zip(view.offsets, view.sizes)])  # noqa: B905
        for name in ("features", "coords", "tile_labels"):
            np.testing.assert_array_equal(getattr(view, name)[rows], getattr(alone, name))
        np.testing.assert_array_equal(view.means, alone.means)
        np.testing.assert_array_equal(view.moments([0, 2]), alone.moments([0, 2]))
    assert len(list((tmp_path / "study").glob("stores/*"))) == 1


@pytest.mark.parametrize("kept", [[0, 2, 4], [0, 1, 2, 4], [0, 1, 2, 3]])
def test_a_view_is_used_only_where_it_equals_a_store(load, slides, tmp_path, kept):
    load()
    np.savez(tmp_path / "features" / "s11.npz", features=slides[11].features)  # no coordinates
    only = {slides[n].id for n in kept}
    source = CohortSource(
        features=tmp_path / "features", labels=tmp_path / "labels.csv", bag="patient"
    )
    cohort = load_cohort(source, tmp_path / "shared", only, share=True)
    assert {slide for bag in cohort.slides for slide in bag} == only
    alone = formats.write_labels(tmp_path / "few.csv", [slides[n] for n in kept])
    assert cohort.store.digest == load(labels=alone, bag="patient").store.digest


def test_arrays_for_regression_and_survival(tmp_path):
    bags = np.arange(4.0).reshape(4, 1, 1)
    labels = np.array([[0.125], [-999], [1.234], [567]])
    cohort = cohort_from_arrays(bags, labels, tmp_path, task="regression")
    assert cohort.labels.tolist() == labels.ravel().tolist()
    cohort = cohort_from_arrays(bags, None, tmp_path, times=[1.234, 567, 8, 9], events=bags > 1)
    assert cohort.labels.tolist() == [[1.234, 0], [567, 0], [8, 1], [9, 1]]


def test_real_clinical_tables(load, real_data):
    features, clinical = real_data("tcga-nsclc") / "features", real_data("clinical")
    options = {"time_column": "OS.time", "event_column": "OS", "where": "type=LUAD"}
    splits = {"splits": clinical / "hipt-survival-splits" / "tcga_luad", "val_as_test": True}
    cohort = load(features=features, labels=clinical / "outcome.xlsx", **options, **splits)
    assert len(cohort.splits) == 5
    followed = cohort.labels[cohort.labels[:, 0] > 0]
    assert (len(followed), followed[:, 1].sum()) == (442, 159)
