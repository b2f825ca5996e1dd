import numpy as np
import pytest
from scipy.io import savemat
from scipy.sparse import csc_matrix

import bench
from milzoo.data.workspace import Workspace
from milzoo.errors import InputError, MissingDataError
from tests.paper_sets import musk_bags, write_uci

BAGS = musk_bags()


def load(name, folder, cache=None):
    return bench.Suite.load(name, folder).cohort(Workspace(cache or folder / "cache"))


def write_fox(folder, **changes):
    features = csc_matrix([[0, 1.5], [2, 0], [3, 0], [0, 4]])
    content = {"features": features, "bag_ids": [1, 1, 2, 3], "labels": csc_matrix([1, 1, -1, -1])}
    savemat(folder / "fox_100x100_matlab.mat", content | changes)


def test_both_formats_of_musk_give_one_cohort(tmp_path):
    write_uci(tmp_path / "uci" / "clean2.data", BAGS)
    rows = [[label, n + 1, *row] for n, (label, bag) in enumerate(BAGS) for row in bag]
    (tmp_path / "csv").mkdir()
    np.savetxt(tmp_path / "csv" / "musk2.csv", rows, "%d", ",", newline="\r\n")
    uci, csv = load("musk2", tmp_path / "uci"), load("musk2", tmp_path / "csv")
    np.testing.assert_array_equal(uci.store.features, np.concatenate([bag for _, bag in BAGS]))
    assert uci.labels.tolist() == csv.labels.tolist() == [label for label, _ in BAGS]
    assert (uci.store.digest, uci.bags) == (csv.store.digest, csv.bags)


def test_sparse_matlab_files_are_read_and_give_no_tile_labels(tmp_path):
    write_fox(tmp_path)
    cohort = load("fox", tmp_path)
    assert cohort.store.features.tolist() == [[0, 1.5], [2, 0], [3, 0], [0, 4]]
    assert cohort.store.sizes.tolist() == [2, 1, 1]
    assert [cohort.task.classes[label] for label in cohort.labels] == [
        "positive",
        *["negative"] * 2,
    ]
    assert (cohort.task.negative_class, cohort.store.tile_labels) == (0, None)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"labels": [1, -1, -1, -1]}, "bag 1 need one label"),
        ({"labels": [1, 1, 2, -1]}, "bag 2 need one label"),
        ({"bag_ids": [1, 1, 2]}, "differ in length"),
        ({"features": np.full((4, 2), np.nan)}, "NaN"),
    ],
)
def test_an_inconsistent_matlab_file_is_refused(tmp_path, changes, cause):
    write_fox(tmp_path, **changes)
    with pytest.raises(InputError, match=f"(?s)fox_100x100_matlab.mat.*{cause}"):
        load("fox", tmp_path)


@pytest.mark.parametrize("damage", [lambda text: text[:-40], lambda text: ""])
def test_a_cut_musk_file_is_refused(tmp_path, damage):
    write_uci(path := tmp_path / "clean1.data", BAGS)
    path.write_text(damage(path.read_text()))
    with pytest.raises(InputError, match=r"clean1\.data: every line needs 169"):
        load("musk1", tmp_path)


@pytest.mark.parametrize("name", ["musk1", "musk2", "fox", "tiger", "elephant"])
def test_missing_data_comes_with_its_address(tmp_path, name):
    with pytest.raises(MissingDataError, match="http"):
        load(name, tmp_path)


@pytest.mark.parametrize(
    ("name", "classes", "shape"),
    [
        ("musk1", [45, 47], (476, 166)),
        ("musk2", [63, 39], (6598, 166)),
        ("fox", [100, 100], (1320, 230)),
        ("tiger", [100, 100], (1220, 230)),
        ("elephant", [100, 100], (1391, 230)),
    ],
)
def test_the_real_sets_have_their_published_sizes(real_data, tmp_path, name, classes, shape):
    cohort = load(name, real_data("classic"), tmp_path)
    assert (np.bincount(cohort.labels).tolist(), cohort.store.features.shape) == (classes, shape)
