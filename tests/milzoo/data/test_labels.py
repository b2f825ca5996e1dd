import numpy as np
import pytest

from tests import formats


def as_tcga(slides):
    for number, slide in enumerate(slides):
        site, sample = ("NA", "05")[number >= 6], "11" if number == 0 else "01"
        slide.patient = f"TCGA-{site}-A00{number // 2}"
        slide.id = f"{slide.patient}-{sample}Z-00-DX{number % 2 + 1}.AB-12"


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.xlsx"])
@pytest.mark.parametrize("spelling", ["{}", "{}.svs", "C:\\scans\\{}.NDPI", "/old/{}.pt"])
def test_spelling_and_row_order_change_nothing(name, spelling, load, table, slides):
    rows = [[slide.label, spelling.format(slide.id), slide.patient] for slide in slides[::-1]]
    cohort = load(labels=table(["Diagnosis", "FILENAME", "Patient ID"], *rows, rows[0], name=name))
    assert cohort.bags == tuple(slide.id for slide in slides)
    assert cohort.patients == tuple(slide.patient for slide in slides)
    assert cohort.labels.tolist() == [0, 0, 1, 1] * 3
    assert cohort.store.digest == load().store.digest


def test_ids_are_text_and_lose_only_known_extensions(load, slides):
    ids = ["007", "7", "NA", "None", "a.x", "a.y", "b.svs"]
    for slide, name in zip(slides, ids, strict=False):
        slide.id = name
    cohort = load()
    assert cohort.bags[:7] == tuple(ids)
    np.testing.assert_array_equal(cohort.store.features, np.vstack([s.features for s in slides]))


def test_folders_tell_apart_files_of_one_name(load, refusal, table, slides, tmp_path):
    slides[0].id, slides[1].id = "a/x", "b/x"
    assert load().bags[:3] == ("a/x", "b/x", "s02")
    assert "x (a/x.npz, b/x.npz)" in refusal(labels=table(["slide", "label"], ["x", 1], ["s02", 0]))


def test_ids_that_match_nothing_are_shown_from_both_sides(refusal, table):
    message = refusal(labels=table(["slide", "label"], ["x1", 0], ["x2", 1]), drop=True)
    assert "The table has x1, x2; the folder has s00, s01, s02" in message


def test_ids_that_a_spreadsheet_changed_are_not_dropped(load, refusal, slides):
    slides[0].id = "007"
    load()
    slides[0].id = "7"
    assert "'7' is not '007'" in refusal(drop=True)


def test_columns_that_must_be_named(load, refusal, table, slides):
    rows = [[s.id, s.patient, s.label, 60, "AB"[n % 2]] for n, s in enumerate(slides)]
    labels = table(["scan", "who", "MSI", "age", "lab"], *rows)
    assert "--slide-column" in refusal(labels=labels)
    assert "--label-column" in refusal(labels=labels, slide_column="scan")
    assert "no column 'msx'" in refusal(labels=labels, slide_column="scan", label_column="msx")
    named = {"labels": labels, "slide_column": "scan", "label_column": "msi"}
    by_slide = load(**named, patient_column="none")
    assert (by_slide.patients, by_slide.sites) == (None, None)
    cohort = load(**named, patient_column="who", site_column="lab")
    assert (cohort.patients[:3], cohort.sites[:3]) == (("p00", "p00", "p01"), ("A", "B", "A"))


def test_stamps_two_tables(load, table, slides):
    clinical = table(["PATIENT", "MSI"], *[[s.patient, s.label] for s in slides[2::2]], ["q", "x"])
    files = [[slide.patient, f"{slide.id}.h5"] for slide in slides]
    cohort = load(labels=clinical, slide_table=table(["PATIENT", "FILENAME"], *files, name="s.csv"))
    assert cohort.bags == tuple(slide.id for slide in slides[2:])
    assert cohort.labels.tolist() == [1, 1, 0, 0, 1, 1, 0, 0, 1, 1]
    assert cohort.notes == (
        "Not used: 1 patient with no slide.",
        "Not used: 2 feature files with no row in the label table.",
        "The labels are the column 'MSI'.",
    )


@pytest.mark.parametrize("header", [["slide"], ["patient"], ["slide", "case_id"]])
def test_barcodes_give_patients_and_sites(header, load, table, slides):
    as_tcga(slides)
    names = [[s.patient] if header == ["patient"] else [s.id] * len(header) for s in slides]
    rows = [[*name, slide.label] for name, slide in zip(names, slides, strict=True)]
    cohort = load(labels=table([*header, "label"], *rows))
    kept = slides[1:] if header == ["patient"] else slides  # the first is normal tissue
    assert cohort.patients == tuple(sorted(slide.patient for slide in kept))
    assert cohort.sites == ("05",) * 6 + ("NA",) * (len(kept) - 6)


def test_normal_tissue_goes_only_on_request(load, slides, tmp_path):
    as_tcga(slides)
    assert len(load().bags) == 12
    (tmp_path / "features" / f"{slides[0].id}.npz").unlink()
    cohort = load(tumour_only=True)
    assert (sum(map(len, cohort.slides)), cohort.notes) == (
        11,
        ("Left out 1 slide of normal tissue.",),
    )


def test_a_patients_slides_make_one_bag(load, refusal, slides):
    cohort = load(bag="patient")
    assert cohort.bags == cohort.patients == tuple(f"p0{number}" for number in range(6))
    assert (sum(map(len, cohort.slides)), cohort.labels.tolist()) == (12, [0, 1] * 3)
    assert cohort.store.slides[: cohort.store.sizes[0]].tolist() == [0] * 11 + [1] * 14
    np.testing.assert_array_equal(cohort.store.coords, load().store.coords)
    slides[0].label = "tumour"
    assert "s00 (p00: tumour), s01 (p00: normal)" in refusal(bag="patient")


def test_pooling_needs_patients(refusal, table, slides):
    labels = table(["slide", "label"], *[[slide.id, slide.label] for slide in slides])
    assert "--patient-column" in refusal(labels=labels, bag="patient")


@pytest.mark.parametrize(
    ("labels", "options", "classes"),
    [
        (["10", "2", "-1", "2.0", "1E+01"], {}, ("-1", "2", "10")),
        (["G10", "g2", "G1"], {}, ("G1", "g2", "G10")),
        (["LUSC", "LUAD"], {}, ("LUAD", "LUSC")),
        (["cancer", "Normal"], {}, ("Normal", "cancer")),
        (["MSI", "non-MSI"], {}, ("non-MSI", "MSI")),
        (["ER+", "ER-"], {}, ("ER-", "ER+")),
        (["Macro", "None"], {}, ("None", "Macro")),
        (["cancer", "normal"], {"positive_class": "normal"}, ("cancer", "normal")),
        (["a", "b"], {"negative_class": "b"}, ("b", "a")),
        (["NA", "aa", "Aa"], {"classes": ["aa", "Aa", "NA"]}, ("aa", "Aa", "NA")),
    ],
)
def test_class_order(labels, options, classes, load, slides):
    for number, slide in enumerate(slides):
        slide.label = labels[number % len(labels)]
    cohort = load(**options)
    assert cohort.task.classes == classes
    assert cohort.task.negative_class == (0 if "negative_class" in options else None)
    assert cohort.task.classes[cohort.labels[0]] == labels[0]


@pytest.mark.parametrize(
    ("labels", "options", "cause"),
    [
        (["Tumour", "tumour", "normal"], {}, "'Tumour', 'tumour'"),
        (["grade 1", "grade1", "grade 2"], {}, "several ways"),
        (["0", "1", "2", "about 2"], {}, "also 'about 2'"),
        (["a"], {}, "only the class a"),
        ([f"{n}.5" for n in range(12)], {}, "not classes"),
        (["low", "mid", "high"], {"ordered": True}, "order of the grades"),
        (["a", "b"], {"positive_class": "c"}, "'c' is not one of a, b"),
        (["a", "b", "c"], {"positive_class": "c"}, "needs two classes"),
        (["LUAD", "LUSC", "luad"], {"classes": ["LUAD", "LUSC"]}, "'LUAD', 'luad'"),
        (["LUAD", "LUSC", "KIRC"], {"classes": ["LUAD", "LUCS", "KIRC"]}, "Did you mean 'LUSC'"),
        (["a", "b", "#N/A"], {}, "no label: s02 (#N/A)"),
    ],
)
def test_doubtful_classes_are_refused(labels, options, cause, refusal, slides):
    for number, slide in enumerate(slides):
        slide.label = labels[number % len(labels)]
    assert cause in refusal(**options)


def test_grades_are_ordered_unasked(load, slides, tmp_path):
    labels = formats.write_labels(
        tmp_path / "g.csv", slides, isup_grade=[0, 1, 2] * 4, k=[0, 1, 2] * 4
    )
    assert load(labels=labels, label_column="isup_grade").task.ordered
    assert not load(labels=labels, label_column="k").task.ordered
