import json

import h5py
import numpy as np
import pandas as pd
import pytest

from bench.prediction.ensemble import Prediction
from bench.prediction.heatmaps import Heatmaps
from milzoo.data.load import load_slides
from tests.slides import write_leica

CORNERS = np.array([[x, y] for y in (448, 672) for x in (896, 1120, 1344)])


@pytest.fixture
def draw(tmp_path):
    """Draw on a Leica slide whose scan begins at the first tile, from a file of these arrays."""
    pixels = np.full((448, 672, 3), 200, np.uint8)
    slide = write_leica(tmp_path / "a.scn", pixels, origin=(896, 448), size=(2000, 1000))

    def draw(**arrays):
        (tmp_path / "features").mkdir()
        with h5py.File(tmp_path / "features/a.h5", "w") as file:
            file.update(arrays)
        tiles = pd.DataFrame({"x": CORNERS[:, 0], "y": CORNERS[:, 1], "score": range(6)})
        source = load_slides(tmp_path / "features", tmp_path / "cache")
        prediction = Prediction(pd.DataFrame(), {"a": tiles}, source, {"a": ""}, [])
        return next(Heatmaps(prediction).write([slide], tmp_path / "maps"))

    return draw


def test_geojson_starts_where_qupath_crops_the_slide(draw, tmp_path):
    assert draw(features=np.eye(6), coords=CORNERS).status == "done"
    tiles = json.loads((tmp_path / "maps/a.geojson").read_text())["features"]
    corners = [tile["geometry"]["coordinates"][0][0] for tile in tiles]
    assert corners == [[x, y] for y in (0, 224) for x in (0, 224, 448)]


def test_stamp_1s_coordinates_are_not_taken_for_pixels(draw, tmp_path):
    outcome = draw(feats=np.eye(6), coords=CORNERS, augmented=np.zeros(6, bool))
    assert "no coordinates in level-0 pixels" in outcome.cause
    assert not (tmp_path / "maps").exists()
