import json
import shutil
import zipfile
from collections import Counter

import h5py
import numpy as np
import pytest
from PIL import Image

import bench
from bench.cli import main
from bench.protocol.entrants import Entrant
from milzoo.cohorts.camelyon16 import read_reference
from milzoo.data.workspace import Workspace
from milzoo.errors import InputError, MissingDataError
from tests.cohorts import run
from tests.slides import STROMA, TUMOUR, glass, paint, write_asap, write_slide

SIDE = 2048
LESION, HOLE = (2 * SIDE, 0, 3 * SIDE, SIDE), (2 * SIDE + 900, 900, 2 * SIDE + 1100, 1100)
SPECK = (SIDE // 2 - 100, SIDE // 2 - 100, SIDE // 2 + 100, SIDE // 2 + 100)
NORMAL = ["normal_001", "normal_002", "normal_003", "test_002", "test_003"]
TUMOURS = ["tumor_001", "tumor_002", "tumor_010", "test_001", "test_004", "test_114"]


@pytest.fixture(scope="module")
def download(tmp_path_factory, suite_on):
    """The bucket's layout. Each slide is a row of three tiles, and a lesion fills the last."""
    folder = tmp_path_factory.mktemp("camelyon16")
    rows = ["image,type,class,center"]
    for number, name in enumerate(NORMAL + TUMOURS):
        plan = paint(glass(3 * SIDE, 2 * SIDE), (0, 0, 3 * SIDE, SIDE), np.add(STROMA, number % 7))
        plan[:4, :4] = 40 + number
        if name in TUMOURS:
            paint(plan, LESION, TUMOUR)
            outlines = [("Tumor", LESION), ("Exclusion", HOLE)]
            outlines += [("Tumor", SPECK)] * (name == "test_004")
            write_asap(folder / f"annotations/{name}.xml", outlines)
        write_slide(folder / f"images/{name}.tif", plan, 0.243 if number % 2 else 0.226)
        rows.append(f"{name}.tif,{'tumor,micro' if name in TUMOURS else 'normal,negative'},0")
    write_slide(folder / "masks/tumor_001_mask.tif", glass(256, 256), None)
    (folder / "evaluation").mkdir()
    (folder / "evaluation/reference.csv").write_text("\n".join(rows))
    with pytest.raises(InputError, match="11 slides must be prepared first"):
        suite_on("camelyon16", folder).cohort(Workspace(folder / ".cache", may_embed=False))
    suite_on("camelyon16", folder).cohort(Workspace(folder / ".cache"))
    return folder


@pytest.fixture
def copy(download, tmp_path):
    return shutil.copytree(download, tmp_path / "copy")


def tile_labels(cohort):
    return dict(zip(cohort.bags, cohort.store.tile_labels.reshape(-1, 3).tolist(), strict=True))


def test_parts_and_tile_labels(download, suite_on, workspace):
    cohort = suite_on("camelyon16", download).cohort(workspace)
    assert (cohort.task.classes, cohort.task.negative_class) == (("normal", "tumor"), 0)
    assert {cohort.bags[bag] for bag in np.flatnonzero(cohort.labels)} == set(TUMOURS)
    (split,) = cohort.splits
    assert [cohort.bags[bag] for bag in split.test] == [b for b in cohort.bags if "test" in b]
    assert tile_labels(cohort) == (
        {name: [0, 0, int(name in TUMOURS)] for name in NORMAL + TUMOURS}
        | {"test_004": [1, 0, 1], "tumor_010": [-1] * 3, "test_114": [-1] * 3}
    )
    assert any("6 training and 5 test slides" in note for note in cohort.notes)
    strict = suite_on("camelyon16", download, min_share=0.25).cohort(workspace)
    assert tile_labels(strict)["test_004"] == [-1, 0, 1]
    assert strict.store.digest != cohort.store.digest


def test_froc_of_planted_scores(download, suite_on, workspace):
    cohort = suite_on("camelyon16", download).cohort(workspace)
    scores = {
        "test_001": [8, 1, 9],  # a false positive, and the lesion
        "test_002": [7, 6, 5],  # one false positive, since it outscores its neighbours
        "test_003": [0, 0.5, 0],
        "test_004": [20, 1, 3],  # isolated cells do not count, and the lesion comes late
        "test_114": [30, 0, 30],  # not fully annotated
    }
    bags = cohort.splits[0].test
    rows = np.concatenate([np.arange(3 * bag, 3 * bag + 3) for bag in bags])
    found = cohort.tile_metrics(bags, rows, np.ravel(list(scores.values())))
    # One lesion of two is found up to 1/4 false positive a slide, and both from 2/4.
    assert found == {"froc": pytest.approx((0.5 + 5) / 6)}


def test_an_edited_annotation_is_noticed(copy, suite_on, workspace):
    before = suite_on("camelyon16", copy).cohort(workspace)
    write_asap(copy / "annotations/test_001.xml", [("Tumor", (SIDE, 0, 2 * SIDE, SIDE))])
    (copy / "annotations/tumor_002.xml").unlink()
    after = suite_on("camelyon16", copy).cohort(workspace)
    assert tile_labels(after)["test_001"] == [0, 1, 0]
    assert tile_labels(after)["tumor_002"] == [-1, -1, -1]
    assert after.tile_metrics.digest != before.tile_metrics.digest


def test_the_first_release_gives_the_same_cohort(download, copy, suite_on, workspace):
    expected = suite_on("camelyon16", download).cohort(workspace)
    shutil.rmtree(copy / "evaluation")
    (copy / "testing").mkdir()
    (copy / "testing/reference.csv").write_text(
        "".join(f"{name.title()},Normal,IDC,None\n" for name in NORMAL if "test" in name)
        + "".join(f"{name.title()},Tumor,IDC,Micro\n" for name in TUMOURS if "test" in name)
    )
    with zipfile.ZipFile(copy / "testing/lesion_annotations.zip", "w") as archive:
        for path in (copy / "annotations").iterdir():
            archive.write(path, path.name.capitalize())
    shutil.rmtree(copy / "annotations")
    shutil.copy(copy / "images/tumor_001.tif", copy / "images/normal_086.tif")
    cohort = suite_on("camelyon16", copy).cohort(workspace)
    assert (cohort.bags, cohort.store.digest) == (expected.bags, expected.store.digest)
    assert cohort.labels.tolist() == expected.labels.tolist()


@pytest.mark.parametrize("unit", ["pixels", "microns", "level 2", "y before x", "STAMP 1"])
def test_ready_features_from_another_tool(copy, suite_on, workspace, unit):
    for path in copy.glob("features/*.h5"):
        with h5py.File(path) as file:
            features, coords = file["features"][()], file["coords"][()]
        with h5py.File(path, "w") as file:
            file["feats" if unit == "STAMP 1" else "features"] = features[::-1]
            file["augmented"] = np.zeros(len(features), bool)
            file["coords"] = {
                "microns": coords * 0.25,
                "level 2": coords // 4,
                "y before x": coords[:, ::-1],
            }.get(unit, coords)[::-1]
    cohort = suite_on("camelyon16", copy).cohort(workspace)
    if unit == "pixels":
        assert tile_labels(cohort)["test_001"] == [1, 0, 0]
    else:
        assert (cohort.store.tile_labels, cohort.tile_metrics) == (None, None)
        assert "annotations are not used" in cohort.notes[-1]


def test_trouble_is_told_and_loses_nothing(copy, tmp_path, suite_on, workspace):
    with pytest.raises(MissingDataError, match="bench download"):
        suite_on("camelyon16", tmp_path / "none").cohort(workspace)
    with pytest.raises(InputError, match="was made with tile 512, not 256"):
        suite_on("camelyon16", copy, prepare={"tile": 256}).cohort(workspace)
    with pytest.raises(InputError, match="only names"):
        suite_on("camelyon16", copy, encoder="UNI").cohort(workspace)
    for name in ("normal_001", "normal_002"):
        (copy / f"features/{name}.h5").unlink()
    (copy / "images/normal_001.tif").rename(tmp_path / "aside")
    with pytest.raises(InputError, match="1 slide with no file: normal_001"):
        suite_on("camelyon16", copy).cohort(workspace)
    (copy / "images/normal_001.tif").write_text("torn")
    with pytest.raises(InputError, match=r"(?s)1 slide failed.*normal_001\.tif is damaged"):
        suite_on("camelyon16", copy).cohort(workspace)
    assert (copy / "features/normal_002.h5").exists()
    cohort = suite_on("camelyon16", copy, drop=True).cohort(workspace)
    assert [slide for slide, _ in cohort.dropped] == ["normal_001"]


def test_from_slides_to_leaderboard_and_heatmaps(download, tmp_path, suite_on, no_report, capsys):
    learn = {"train.epochs": 25, "train.optimiser": "adam", "train.lr": 0.01, "split.val": 0.34}
    suite = suite_on("camelyon16", download).updated(learn)
    result = run(tmp_path, ["instance-max", "flow-mil", "mean"], suite)
    row = result.leaderboard.set_index("pooler").loc["instance-max"]
    assert (row.auc_mean, row.froc_mean) == (1, 1)
    assert row.instance_auc_mean > 0.7  # the speck is outlined but not painted

    command = ["heatmap", "--run", "camelyon16", "--out", tmp_path, "--to", tmp_path / "maps"]
    command += ["--slides", download / "images/test_001.tif", "--features", download / "features"]
    command = [*map(str, command), "--pooler"]
    assert main([*command, "instance-max"]) == 0
    tiles = json.loads((tmp_path / "maps/test_001.geojson").read_text())["features"]
    best = max(tiles, key=lambda tile: tile["properties"]["measurements"]["score"])
    assert (len(tiles), best["properties"]["objectType"]) == (3, "tile")
    (ring,) = best["geometry"]["coordinates"]
    assert (*ring[0], *ring[2]) == LESION
    assert ring[0] == ring[-1]
    picture = np.asarray(Image.open(tmp_path / "maps/test_001.png").convert("RGB"), int)
    rows, columns = np.nonzero((picture[..., 1] - picture[..., 2] > 60)[:, :1450])  # yellow
    assert np.median(columns) > 0.6 * picture.shape[1]
    assert np.median(rows) < 0.4 * picture.shape[0]

    assert main([*command, "flow-mil"]) == 0
    assert (tmp_path / "maps/test_001.prototypes.png").exists()
    for tile in json.loads((tmp_path / "maps/test_001.geojson").read_text())["features"]:
        label, component = divmod(int(tile["properties"]["measurements"]["prototype"]), 5)
        name = f"{('normal', 'tumor')[label]} {component + 1}"
        assert tile["properties"]["classification"]["name"] == name
    for name in ("test_001.geojson", "test_001.png"):
        mine = tmp_path / "maps" / name
        mine.write_text("my own")
        assert main([*command, "instance-max"]) == 1
        assert mine.read_text() == "my own"
        mine.unlink()
    assert main([*command, "mean"]) == 2
    assert "no tile scores" in capsys.readouterr().err


@pytest.mark.parametrize(("suite", "blocks"), [("camelyon16", 5), ("panda-g4", 2)])
def test_flow_mil_has_its_papers_settings(suite, blocks):
    spec = next(spec for spec in bench.Suite.load(suite).file.poolers if "flow-mil" in spec)
    assert {"blocks": blocks, "k": 5, "h": 0.2}.items() <= Entrant.parse(spec).options.items()


def test_the_real_reference(real_data):
    labels = read_reference(next(real_data("metadata").rglob("reference.csv")))
    assert Counter(labels.values()) == {"normal": 80, "tumor": 49}
