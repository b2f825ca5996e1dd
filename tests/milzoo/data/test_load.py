import re
from pathlib import Path

import numpy as np
import pytest
import torch

from milzoo.data.load import cohort_from_arrays, load_slides
from milzoo.errors import InputError
from tests import formats


@pytest.fixture
def broken(tmp_path):
    """Sixteen slides, of which the first twelve are unusable."""
    slides = formats.make_slides(16)
    root = formats.npz(tmp_path / "broken", slides)
    (root / "s00.npz").unlink()
    np.savez(root / "s01.npz", features=np.empty((0, 8)))
    np.savez(root / "s02.npz", features=np.empty(0))
    np.savez(root / "s03.npz", features=[[np.nan] * 8, [np.inf] * 8, [0] * 8])
    np.savez(root / "s04.npz", features=np.full((2, 8), 1e39))
    np.savez(root / "s05.npz", features=np.ones((2, 4)))
    np.savez(root / "s06.npz", features=np.ones((3, 8)), coords=np.ones((2, 2)))
    np.savez(root / "s07.npz", features=np.ones(8))
    (root / "s08.npz").write_bytes((root / "s08.npz").read_bytes()[:99])
    np.savez(root / "s09.npz", features=slides[10].features.astype(np.float16))
    slides[11].label = ""
    return {"features": root, "labels": formats.write_labels(tmp_path / "broken.csv", slides)}


def test_every_problem_is_in_one_report(refusal, broken, tmp_path):
    message = refusal(**broken, splits=tmp_path / "nowhere.csv")
    for line in [
        "nowhere.csv: No such file",
        "1 slide with no feature file: s00",
        "2 slides with no tiles: s01 (s01.npz), s02",
        "NaN or infinite features: s03 (s03.npz: 2 of 3 rows)",
        "too large for float32: s04",
        "s05 (s05.npz: 4, not 8)",
        "s06 (s06.npz: 3 tiles, coordinates of shape (2, 2))",
        "not a (tiles, width) array: s07",
        "cannot be read: s08",
        "another patient: s09 (as s10), s10 (as s09)",
        "no label: s11",
        "To go on without 12 slides, add --drop.",
    ]:
        assert line in message
    assert not list((tmp_path / "cache").rglob("features"))


def test_dropping_is_recorded_without_paths(load, broken, tmp_path):
    cohort = load(**broken, drop=True)
    assert cohort.bags == ("s12", "s13", "s14", "s15")
    assert [slide for slide, _ in cohort.dropped] == [f"s{number:02}" for number in range(12)]
    assert "Left out 2 slides with no tiles: s01, s02." in cohort.notes
    assert all(slide in str(cohort.notes) for slide, _ in cohort.dropped)
    assert str(tmp_path) not in str(cohort.notes)


def test_rows_that_disagree(refusal, slides):
    slides[2].id = "s00"
    assert "s00 (normal/p00 against tumour/p01)" in refusal()


@pytest.mark.parametrize("option", ["features", "labels", "splits", "slide_table", "test_labels"])
def test_a_missing_path_is_named(option, refusal, tmp_path):
    assert str(tmp_path / "nowhere") in refusal(**{option: tmp_path / "nowhere"})


def test_arrays_are_checked_and_stored_as_files_are(load, slides, tmp_path):
    slides = slides[::-1]
    cohort = cohort_from_arrays(
        [torch.from_numpy(slide.features).requires_grad_() for slide in slides],
        torch.tensor([slide.label == "tumour" for slide in slides]).long(),
        tmp_path / "cache",
        ids=[slide.id for slide in slides],
        patients=np.array([slide.patient for slide in slides]),
        coords=[slide.pixels() for slide in slides],
        parts=["test"] * 4 + ["train"] * 8,
        negative_class=0,
    )
    assert cohort.store.digest == load().store.digest
    assert (cohort.task.classes, cohort.task.negative_class) == (("0", "1"), 0)
    assert cohort.labels.tolist() == [0, 0, 1, 1] * 3
    assert cohort.splits[0].test.tolist() == [8, 9, 10, 11]


def test_arrays_without_ids_keep_their_order(slides, tmp_path):
    cohort = cohort_from_arrays([slide.features for slide in slides], [0, 1, 2] * 4, tmp_path)
    assert cohort.labels.tolist() == [0, 1, 2] * 4


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"labels": [0, 1]}, "3 bags but labels for 2"),
        ({"labels": [0, 1, float("nan")]}, "no label: 2"),
        ({"labels": None}, "Give either `labels`"),
        ({"labels": 3}, "`labels` must be a list or an array"),
        ({"labels": np.eye(3)}, "must hold single values"),
        ({"bags": {"a": [[1.0]]}}, "`bags` must be a list"),
        ({"bags": []}, "`bags` is empty"),
        ({"bags": ["a", None, object()]}, "3 slides with features that are not"),
        ({"pitch": "wide"}, "pitch='wide'"),
        ({"pitch": -1}, "greater than 0"),
        ({"classes": 2}, "`classes` must be a list"),
        ({"task": "ranking"}, "task='ranking'"),
        ({"times": [1, 2, 3]}, "Give either `labels`"),
        ({"ids": "aab"}, "repeat: a"),
        ({"bags": [[[1.0]], [[np.nan]], [[2.0]]]}, "NaN or infinite features: 1"),
        ({"tile_labels": [[0], [0.5], [1]]}, "tile labels that do not fit"),
        ({"patients": "aab", "parts": ["train", "test", "test"]}, "both train and test: a"),
    ],
)
def test_bad_arrays(options, cause, tmp_path):
    sound = {"bags": np.arange(3.0).reshape(3, 1, 1), "labels": [0, 1, 0], "cache": tmp_path}
    with pytest.raises(InputError, match=cause) as refused:
        cohort_from_arrays(**sound | options)
    assert "--drop" not in str(refused.value)


def test_unlabelled_slides_come_at_the_models_pitch(slides, tmp_path):
    found = load_slides(formats.trident(tmp_path / "job", slides), tmp_path / "cache", pitch=10)
    assert (found.ids, found.store.pitch) == (tuple(slide.id for slide in slides), 10)
    np.testing.assert_array_equal(found.store.coords, np.vstack([s.cells for s in slides]) * 10)
    placement = found.placement("s01")
    np.testing.assert_array_equal(placement.coords, slides[1].pixels(step=192))
    assert placement[1:4] == (512, 384, False)


def test_real_pan_cancer_cohort(load, real_data):
    root = real_data("tcga32")
    cohort = load(features=root / "features", labels=root / "labels.csv", tumour_only=True)
    assert (sum(map(len, cohort.slides)), len(set(cohort.patients)), len(cohort.task.classes)) == (
        1881,
        1697,
        29,
    )
    assert (cohort.store.width, cohort.store.features.dtype) == (192, np.float16)


def test_real_clam_splits_share_patients(load, refusal, real_data):
    root = real_data("tcga-nsclc")
    source = {
        "features": root / "features",
        "labels": root / "labels.csv",
        "splits": root / "splits",
    }
    assert "patients in both train and test: TCGA-33-4533" in refusal(**source)
    cohort = load(**source, drop=True)
    assert (sum(map(len, cohort.slides)), len(set(cohort.patients))) == (1008, 911)
    assert [len(split.test) for split in cohort.splits] == [90, 89, 87, 91, 89, 89, 91, 89, 90, 89]
    assert "43 ids with no slide" in cohort.notes[0]
    for split in cohort.splits:
        parts = [{cohort.patients[n] for n in p} for p in (split.train, split.val, split.test)]
        assert sum(map(len, parts)) == len(set().union(*parts))


def test_a_long_list_of_slides_goes_into_a_file(refusal, slides, tmp_path):
    message = refusal(features=formats.npz(tmp_path / "few", slides[:4]))
    assert "8 slides with no feature file: s04, s05, s06, s07, s08 and 3 more" in message
    listed = Path(re.search(r"listed in (.+)", message)[1]).read_text().splitlines()
    assert listed == [f"no feature file: {slide.id}" for slide in slides[4:]]
