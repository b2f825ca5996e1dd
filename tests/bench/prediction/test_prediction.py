import h5py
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


def test_corrected_labels_supersede_a_run_and_other_settings_do_not(tmp_path):
    slides = formats.make_slides(count=24)
    features, table = formats.npz(tmp_path / "features", slides), tmp_path / "sheet.csv"
    formats.write_labels(table, slides)
    text = table.read_text()

    def run_on(labels, **settings):
        table.write_text(labels)
        suite = bench.Suite.from_files(features, table).updated(QUICK)
        return run(tmp_path, suite=suite, settings=settings).folder

    def predict(name):
        return bench.predict(name, "mean", features, out=tmp_path).slides

    old = run_on(text)
    before = predict("sheet")
    run_on(text, seed=1)
    assert predict("sheet").equals(before)
    new = run_on(text.replace("normal", "?").replace("tumour", "normal").replace("?", "tumour"))
    with pytest.raises(InputError, match=f"Give --run {new.name}"):
        predict("sheet")
    assert predict(old).equals(before)
    assert not predict(new.name).equals(before)
    run_on(text)
    assert predict("sheet").equals(before)


def write_h5(folder, slides, encoder, magnification):
    folder.mkdir()
    for slide in slides:
        with h5py.File(folder / f"{slide.id}.h5", "w") as file:
            file["features"], file["coords"] = slide.features, slide.pixels()
            file["features"].attrs["encoder"] = encoder
            file["coords"].attrs["target_magnification"] = magnification
    return folder


def test_features_that_state_another_encoder_or_magnification_are_refused(tmp_path):
    slides = formats.make_slides(count=24)
    formats.write_labels(tmp_path / "labels.csv", slides)
    features = write_h5(tmp_path / "own", slides, "uni_v1", 20)
    suite = bench.Suite.from_files(features, tmp_path / "labels.csv").updated(QUICK)
    folder = run(tmp_path, suite=suite).folder
    renamed = write_h5(tmp_path / "renamed", slides, "our-vit", 20)
    with pytest.raises(InputError, match="encoder our-vit, and the models were trained on uni_v1"):
        bench.predict(folder, "mean", renamed)
    told = bench.predict(folder, "mean", renamed, encoder="uni_v1")
    assert told.slides.equals(bench.predict(folder, "mean", features).slides)
    with pytest.raises(InputError, match="magnification 10"):
        bench.predict(folder, "mean", write_h5(tmp_path / "coarse", slides, "uni_v1", 10))


def test_features_without_coordinates_are_refused_only_if_the_model_used_them(tmp_path):
    slides = formats.make_slides(count=24)
    formats.write_labels(tmp_path / "labels.csv", slides)
    suite = bench.Suite.from_files(formats.clam(tmp_path / "clam", slides), tmp_path / "labels.csv")
    folder = run(tmp_path, ["mean", "graph-cnn"], suite.updated(QUICK)).folder
    formats.dsmil(tmp_path / "bare", slides)
    with pytest.raises(InputError, match="'graph-cnn' was trained with tile coordinates"):
        bench.predict(folder, "graph-cnn", tmp_path / "bare")
    tables = [bench.predict(folder, "mean", tmp_path / name).slides for name in ("bare", "clam")]
    pd.testing.assert_frame_equal(*tables, atol=1e-4)


def test_training_slides_are_named_when_a_bag_is_a_patient(tmp_path, caplog):
    slides = formats.make_slides(count=32)
    formats.write_labels(tmp_path / "labels.csv", slides)
    features = formats.npz(tmp_path / "features", slides)
    suite = bench.Suite.from_files(features, tmp_path / "labels.csv", bag="patient")
    bench.predict(run(tmp_path, suite=suite.updated(QUICK)).folder, "mean", features)
    assert "The run trained on 32 slides" in caplog.text


def test_nothing_of_an_earlier_prediction_stays_beside_a_new_one(tmp_path, trained):
    def write(pooler):
        bench.predict(trained[1].folder, pooler, tmp_path / "clam").write(tmp_path / "new")

    write("flow-mil")
    (tmp_path / "new/tiles/notes.csv").write_text("slide,remark\n")
    write("sparseconvmil")
    assert [path.name for path in (tmp_path / "new/tiles").iterdir()] == ["notes.csv"]
