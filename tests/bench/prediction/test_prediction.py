import numpy as np
import pandas as pd
import pytest

import bench
from bench.cli import main
from milzoo import InputError
from tests import formats
from tests.cohorts import QUICK, run

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture
def trained(tmp_path):
    slides = formats.make_slides(count=32)
    formats.write_labels(tmp_path / "labels.csv", slides)
    suite = bench.Suite.from_files(formats.clam(tmp_path / "clam", slides), tmp_path / "labels.csv")
    return slides, run(tmp_path, ["flow-mil", "sparseconvmil"], suite.updated(QUICK), name="study")


@pytest.mark.parametrize("pooler", ["flow-mil", "sparseconvmil"])
def test_a_folds_model_repeats_its_test_predictions_from_another_format(tmp_path, trained, pooler):
    slides, result = trained
    features = formats.stamp(tmp_path / "stamp", slides)
    folds = [
        bench.predict(result.folder, pooler, features, fold=fold, device="cpu") for fold in range(3)
    ]
    tables = [each.slides.set_index("slide").filter(like="p_") for each in folds]
    recorded = result.predictions.query(f"pooler == '{pooler}' and fold == 1").set_index("bag")
    np.testing.assert_allclose(tables[1].loc[recorded.index], recorded.filter(like="p_"), atol=1e-5)
    ensemble = bench.predict("study", pooler, features, out=tmp_path, device="cpu")
    np.testing.assert_allclose(ensemble.slides.filter(like="p_"), sum(tables) / 3)


def test_tile_scores_stand_beside_the_files_own_coordinates(tmp_path, trained, caplog):
    slides, _ = trained
    command = f"predict --run study --pooler flow-mil --fold 0 --features {tmp_path}/clam"
    assert main(f"{command} --to {tmp_path}/new --out {tmp_path}".split()) == 0
    tiles = pd.read_csv(tmp_path / "new/tiles" / f"{slides[3].id}.csv")
    assert list(tiles) == ["x", "y", "score", "attention", "prototype"]
    np.testing.assert_array_equal(tiles[["x", "y"]], slides[3].pixels())
    assert len(pd.read_csv(tmp_path / "new/predictions.csv")) == 32
    trained_on = len(trained[1].splits.query("fold == 0 and part != 'test'"))
    assert f"The run trained on {trained_on} slides" in caplog.text


def test_a_slides_scores_do_not_depend_on_those_beside_it(tmp_path, trained, monkeypatch):
    def predict(pass_tiles):
        monkeypatch.setattr("bench.prediction.ensemble._PASS_TILES", pass_tiles)
        return bench.predict(trained[1].folder, "flow-mil", tmp_path / "clam", fold=0, device="cpu")

    alone, together = predict(1), predict(5 * len(trained[0][0].features))
    pd.testing.assert_frame_equal(alone.slides, together.slides, atol=1e-5)
    pd.testing.assert_frame_equal(pd.concat(alone.tiles), pd.concat(together.tiles), atol=1e-4)


def test_what_cannot_be_predicted_is_refused(tmp_path, trained):
    slides, result = trained
    narrow = formats.npz(tmp_path / "narrow", formats.make_slides(width=5))
    bare = formats.dsmil(tmp_path / "bare", slides)
    for pooler, features, message in [
        ("flow-mil", narrow, "5 wide, and the models take 8"),
        ("sparseconvmil", bare, "needs tile coordinates"),
        ("mean", bare, "Unknown row"),
    ]:
        with pytest.raises(InputError, match=message):
            bench.predict(result.folder, pooler, features)
    for weights in (tmp_path / "runs/study/records").glob("*.safetensors"):
        weights.write_bytes(weights.read_bytes()[:-1] + b"?")
    with pytest.raises(InputError, match="missing or damaged"):
        bench.predict(result.folder, "flow-mil", bare)


def test_a_model_of_pixels_does_not_take_features(tmp_path):
    patches = list(np.random.default_rng(0).uniform(0, 255, (12, 2, 27 * 27 * 3)))
    suite = bench.Suite.from_bags(patches, [0, 1] * 6).updated(QUICK | {"model.embedder": "nuclei"})
    with pytest.raises(InputError, match="trained on pixels"):
        bench.predict(run(tmp_path, suite=suite).folder, "mean", tmp_path)
