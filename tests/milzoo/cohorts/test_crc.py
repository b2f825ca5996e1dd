import shutil

import numpy as np
import pytest
import torch
from scipy.io import savemat
from sklearn.metrics import roc_auc_score

import bench
import milzoo
from bench.protocol.splits import make_splits
from milzoo.cohorts import crc
from milzoo.data.workspace import Workspace
from milzoo.errors import InputError, MissingDataError
from tests.paper_sets import HEIGHT, WIDTH, write_crc, write_image

PIXELS = np.random.default_rng(0).integers(256, size=(HEIGHT, WIDTH, 3), dtype=np.uint8)


def load(folder, margin=0):
    return crc.load(crc.Options(margin=margin), folder, Workspace(folder / "cache"))


@pytest.fixture
def image(tmp_path):
    """Two nuclei at the borders, as unsigned numbers, and an epithelial one between them."""
    others = np.array([[60, 40], [0, 1]], dtype=np.uint8)
    return write_image(tmp_path, 1, PIXELS, epithelial=[[40.7, 20.2]], others=others)


def test_patches_surround_the_nuclei_and_slide_inside_at_the_border(image, tmp_path):
    write_image(tmp_path, 2, PIXELS, fibroblast=[[9, 9]])
    cohort = load(tmp_path)
    patches = cohort.store.features[:3].reshape(3, 27, 27, 3)
    np.testing.assert_array_equal(
        patches, [PIXELS[:27, :27], PIXELS[6:33, 27:54], PIXELS[13:, 33:]]
    )
    np.testing.assert_allclose(cohort.store.coords[:3], [[-1, 0], [39.7, 19.2], [59, 39]], 1e-6)
    assert cohort.store.tile_labels.tolist() == [0, 1, 0, 0]
    assert (cohort.labels.tolist(), cohort.task.negative_class, cohort.store.pitch) == (
        [1, 0],
        0,
        None,
    )
    assert "holds 2 images" in cohort.notes[0]


def test_a_margin_widens_the_same_patches(image, tmp_path):
    plain = load(tmp_path).store.features.reshape(3, 27, 27, 3)
    wide = load(tmp_path, margin=4).store.features.reshape(3, 35, 35, 3)
    np.testing.assert_array_equal(wide[:, 4:-4, 4:-4], plain)
    np.testing.assert_array_equal(wide[1], PIXELS[2:37, 23:58])


def test_an_edited_annotation_is_not_served_from_the_cache(image, tmp_path):
    assert load(tmp_path).store.sizes.tolist() == [3]
    savemat(image / "img1_others.mat", {"detection": []})
    assert load(tmp_path).store.sizes.tolist() == [1]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("img1_fibroblast.mat", None),
        ("img1_others.mat", b"MATLAB 5.0 MAT-file"),
        ("img1_others.mat", {"centres": [[1, 1]]}),
        ("img1_others.mat", {"detection": [[20, 55]]}),
        ("img1_others.mat", {"detection": [[np.nan, 1]]}),
        ("img1_others.mat", {"detection": [[1, 1, 1]]}),
        ("img1.bmp", b"BM"),
    ],
)
def test_a_lost_or_damaged_file_is_named(image, tmp_path, name, content):
    (image / name).unlink()
    if isinstance(content, bytes):
        (image / name).write_bytes(content)
    elif content:
        savemat(image / name, content)
    with pytest.raises(InputError, match=name):
        load(tmp_path)


def test_the_data_must_be_there_once(image, tmp_path):
    with pytest.raises(MissingDataError, match="warwick"):
        bench.plan(bench.Suite.load("crc", tmp_path / "nothing"), out=tmp_path)
    shutil.copytree(image, tmp_path / "copy" / "img1")
    with pytest.raises(InputError, match="several copies"):
        load(tmp_path)


def test_crc_cv_learns_from_pixels_on_a_cut_budget(tmp_path, no_report):
    write_crc(tmp_path / "crc", images=20)
    cut = {"split.repeats": 1, "split.folds": 2, "split.val": 0.3, "train.epochs": 3}
    cut |= {"data.margin": 2, "model.embedder": "nuclei:jitter=1", "train.lr": 1e-3}
    suite, executor = bench.Suite.load("crc-cv", tmp_path / "crc"), bench.LocalExecutor(0, "cpu")
    trials = bench.run(suite, ["attention"], settings=cut, out=tmp_path, executor=executor).trials
    trials = trials[trials.pooler == "attention"]
    assert trials.auc.tolist() == [1, 1]
    assert trials.instance_auc.notna().all()
    assert "Raw pixels; 2,883 wide" in (tmp_path / "leaderboards/crc-cv/leaderboard.md").read_text()


def test_the_real_set_has_its_known_figures(real_data, tmp_path):
    suite = bench.Suite.load("crc", real_data("crc"))
    cohort = suite.cohort(Workspace(tmp_path))
    store, splits = cohort.store, make_splits(cohort, suite.file.settings)
    assert (cohort.labels.sum(), store.sizes.sum(), store.tile_labels.sum()) == (51, 22_444, 7_722)
    assert [[*map(len, split.parts.values())] for split in splits] == [[55, 20, 25]] * 5
    assert roc_auc_score(cohort.labels, store.sizes) == pytest.approx(0.765, abs=5e-4)
    bags = milzoo.Bags(
        torch.zeros(22_444, 1), *map(torch.from_numpy, (store.offsets, store.coords))
    )
    for downsampling, seeing, merged in [(2, 1e-4, 1e-4), (10, 0.70, 0.014), (20, 0.96, 0.22)]:
        pooler = milzoo.create_pooler("sparseconvmil", 1, 2, downsampling=downsampling)
        grid = pooler.eval().sparse_map(bags)
        shares = (grid.occupied.sum(1) > 1).double().mean().item(), 1 - len(grid) / 22_444
        assert shares == pytest.approx((seeing, merged), rel=0.06, abs=5e-5)
