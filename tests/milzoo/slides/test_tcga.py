import pickle
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file

import bench
from bench.training.batches import Loader, draw
from bench.training.lanes import Lane
from milzoo.cohorts import prepared, tcga
from milzoo.data.table import read_table
from milzoo.embedders import create_embedder
from milzoo.embedders import timm as timm_embedder
from milzoo.errors import InputError, MissingDataError
from milzoo.slides.gdc import find_projects
from tests.cohorts import run
from tests.slides import CELL, ENCODER, glass, write_slide

TUMOURS = {
    f"TCGA-{site}-{n:04}-01Z-00-DX1.{n}": project
    for site, project in (("05", "LUAD"), ("22", "LUSC"))
    for n in range(5)
}
OTHERS = {
    "TCGA-05-0000-11A-01-TS1.a": "LUAD",
    "TCGA-05-0001-01A-01-BS1.b": "LUAD",
    "TCGA-A7-0001-01Z-00-DX1.c": "BRCA",
}
SLIDES = TUMOURS | OTHERS


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    """As gdc-client leaves them. Red rises with x and blue with y, and green tells the slide."""
    folder = tmp_path_factory.mktemp("gdc")
    for number, name in enumerate(SLIDES):
        plan = glass(1792, 1024)
        y, x = np.mgrid[: plan.shape[0], : plan.shape[1]]
        plan[:] = np.stack([150 + x, 0 * x + 40 + number, 160 + y], axis=-1)
        write_slide(folder / f"{number:08}/{name}.svs", plan, 0.5)
    return folder


@pytest.fixture
def download(slides, tmp_path):
    folder = shutil.copytree(slides, tmp_path / "gdc")
    rows = [f"x\t{name}.svs\tTCGA-{p}, TCGA-{p}\t{name[:12]}" for name, p in SLIDES.items()]
    sheet = "\n".join(["File ID\tFile Name\tProject ID\tCase ID", *rows])
    (folder / "gdc_sample_sheet.2025-01-01.tsv").write_text(sheet)
    return folder


def classes(cohort):
    return {
        bag: cohort.task.classes[label]
        for bag, label in zip(cohort.bags, cohort.labels, strict=True)
    }


def test_from_gdcs_download_to_a_leaderboard(download, tmp_path, suite_on, workspace, no_report):
    path = tmp_path / "lung.toml"
    path.write_text('adapter = "tcga"\nsplit.folds = 2\n[data]\nprojects = ["LUAD", "LUSC"]')
    suite = suite_on(path, download, diagnostic_only=True)
    assert run(tmp_path, ["sparseconvmil"], suite).leaderboard.trials[0] == 2
    cohort = suite.cohort(workspace)
    assert classes(cohort) == TUMOURS
    assert cohort.patients == tuple(name[:12] for name in TUMOURS)
    assert {path.stem for path in download.glob("features/*.h5")} == TUMOURS.keys()
    assert cohort.notes == (
        "Left out 1 slide of normal tissue.",
        "Left out 1 slide of other projects.",
        "Left out 1 slide of frozen tissue.",
        "The tiles are 224 pixels at 10x.",
    )
    for slide in download.rglob("*.svs"):
        slide.unlink()
    assert suite.cohort(workspace).store.digest == cohort.store.digest


def test_a_label_table_chooses_the_slides(download, settings, workspace):
    listed = dict([*TUMOURS.items()][3:7]) | {"TCGA-05-0000-11A-01-TS1.a": "LUAD"}
    rows = [f"{name[:12]},{name},{project}" for name, project in listed.items()]
    (download / "labels.csv").write_text("\n".join(["case_id,slide_id,label", *rows]))
    options = tcga.Options(tumour_only=True, prepare=settings.model_copy(update={"tile": 256}))
    assert tcga.load(options, download, workspace).bags == tuple(listed)[:4]
    assert len(list(download.glob("features/*.h5"))) == 4


@pytest.mark.parametrize("layout", ["lists", "folders"])
def test_dsmils_features(tmp_path, workspace, layout):
    folder, random = tmp_path / "tcga-dataset", np.random.default_rng(0)
    names = {name.partition(".")[0]: project for name, project in TUMOURS.items()}
    for name, project in names.items():
        home = folder / ("tcga_lung_data_feats" if layout == "lists" else project)
        home.mkdir(parents=True, exist_ok=True)
        np.savetxt(home / f"{name}.csv", [[0, 1, 2], *random.random((4, 3))], "%g", ",")
    for project in ("LUAD", "LUSC") * (layout == "lists"):
        rows = [f"data_tcga_lung_tree/{name},0" for name in names if names[name] == project]
        (folder / f"{project}.csv").write_text("\n".join(["0,label", *rows]))
    cohort = tcga.load(tcga.Options(), folder, workspace)
    assert (classes(cohort), cohort.store.width) == (names, 3)


def test_project_folders_under_a_relative_data_folder(workspace):
    for name, project in TUMOURS.items():
        (home := Path("data/features", project)).mkdir(parents=True, exist_ok=True)
        np.save(home / f"{name.replace('DX1', 'DX12')}.npy", np.random.default_rng().random((2, 3)))
    cohort = tcga.load(tcga.Options(diagnostic_only=True), Path("data"), workspace)
    assert list(classes(cohort).values()) == list(TUMOURS.values())


def test_a_table_of_other_projects_is_refused_before_embedding(download, suite_on, workspace):
    rows = [f"{name},{project}" for name, project in SLIDES.items()]
    (download / "labels.csv").write_text("\n".join(["slide_id,label", *rows]))
    with pytest.raises(InputError, match="has slides of BRCA"):
        suite_on("tcga-nsclc", download).cohort(workspace)
    assert not (download / "features").exists()


def test_a_retyped_sample_sheet(tmp_path):
    names = list(TUMOURS)[:2]
    sheet = f"File Name,Project ID\n{names[0]}.svs,tcga-luad\n{names[1]}.svs,"
    (tmp_path / "gdc_sample_sheet.csv").write_text(sheet)
    assert find_projects(tmp_path, dict.fromkeys(names, tmp_path / "x")) == {names[0]: "LUAD"}


def test_projects_that_are_missing_or_disagree(download, tmp_path, workspace):
    with pytest.raises(MissingDataError):
        tcga.load(tcga.Options(), tmp_path / "none", workspace)
    (download / "gdc_manifest_LUSC.txt").write_text(f"id\tfilename\nx\t{next(iter(SLIDES))}.svs")
    with pytest.raises(InputError, match=r"TCGA-05-0000 is in LUSC by .*, but in LUAD by"):
        tcga.load(tcga.Options(), download, workspace)
    next(download.glob("gdc_sample_sheet*")).unlink()
    with pytest.raises(InputError, match="gives the project of 11 slides"):
        tcga.load(tcga.Options(), download, workspace)


def test_the_real_manifests_and_code_tables_agree(real_data, tmp_path):
    folder = next(real_data("metadata").rglob("tcga"))
    tables = map(read_table, folder.glob("gdc_manifest*"))
    files = {name: tmp_path / name for table in tables for name in table["filename"]}
    for path in folder.glob("*.tsv"):
        shutil.copy(path, tmp_path)
    assert Counter(find_projects(folder, files).values()) == {"LUAD": 541, "LUSC": 512}
    assert find_projects(tmp_path, files) == find_projects(folder, files)


def test_a_real_prepared_folder_is_read_as_by_the_plain_adapter(real_data, workspace):
    folder = next(real_data("tcga32").rglob("labels.csv")).parent
    ours, plain = (a.load(a.Options(tumour_only=True), folder, workspace) for a in (tcga, prepared))
    assert (ours.store.digest, ours.notes) == (plain.store.digest, plain.notes)
    assert classes(ours) == classes(plain)


def test_crops_show_the_place_that_their_coordinates_name(download, workspace):
    cohort = bench.Suite.load("tcga32-e2e", download).cohort(workspace)
    store = pickle.loads(pickle.dumps(cohort.store))
    assert (store.width, store.pitch, set(store.sizes)) == (128 * 128 * 3, 384, {2})
    assert not (download / "features").exists()

    def sample(seed):
        draws = draw(store, np.array([3, 0]), 12, np.random.default_rng(seed))
        ((_, bags),) = Loader(store, Lane(torch.device("cpu")))(draws)
        return bags

    bags = sample(0)
    assert bags.sizes == [12, 12]
    red, green, blue = bags.features[:, :3].T
    # Coordinates are pixels at 10x, and the slides are at 20x.
    assert torch.equal(torch.stack([red - 150, blue - 160], 1), (bags.coords * 2 // CELL).byte())
    numbers = [list(SLIDES).index(cohort.bags[bag]) for bag in (3, 0)]
    assert (green - 40).tolist() == np.repeat(numbers, 12).tolist()
    assert len(bags.coords.unique(dim=0)) == 24
    assert torch.equal(bags.features, sample(0).features)
    assert not torch.equal(bags.coords, sample(1).coords)

    passes = draw(store, np.arange(10), 200, np.random.default_rng(0))
    assert [len(each.shifts) for each in passes] == [200] * 10
    mean, std = store.moments(np.array([0]))
    assert (mean[1], std[1]) == (40, 0)


def test_end_to_end_training_moves_the_encoder(download, tmp_path, weights, no_report):
    small = {"train.epochs": 1, "train.tiles": 3, "eval.tiles": 3, "data.crop": 32}
    small |= {"model.embedder": f"timm:name={ENCODER},weights={weights}"}
    suite = bench.Suite.load("tcga32-e2e", download).updated(small)
    result = run(tmp_path, ["sparseconvmil:downsampling=128"], suite)
    assert result.leaderboard.trials[0] == 1
    before, after = load_file(weights), load_file(next(tmp_path.rglob("runs/**/*.safetensors")))
    after = {name.removeprefix("embedder.backbone.model."): value for name, value in after.items()}
    assert not torch.equal(after["conv1.0.weight"], before["conv1.0.weight"])
    assert torch.equal(after["bn1.running_mean"], before["bn1.running_mean"])


def test_a_preset_is_trained_end_to_end(download, tmp_path, no_report):
    smaller = {"embed_dim": 16, "depth": 1, "init_values": 1e-5}
    before = timm.create_model("vit_large_patch16_224", num_classes=0, **smaller).state_dict()
    torch.save(before, tmp_path / "uni.bin")
    spec = f"timm:name=uni,weights={tmp_path / 'uni.bin'},options=[embed_dim=16,depth=1]"
    small = {"train.epochs": 1, "train.tiles": 2, "eval.tiles": 2, "data.crop": 32}
    suite = bench.Suite.load("tcga32-e2e", download).updated(small | {"model.embedder": spec})
    assert run(tmp_path, ["mean"], suite).leaderboard.trials[0] == 1
    after = load_file(next(tmp_path.rglob("runs/**/*.safetensors")))
    assert not torch.equal(after["embedder.backbone.model.cls_token"], before["cls_token"])


def test_chunks_change_no_gradient(weights, monkeypatch):
    rows = torch.randint(256, (5, 1, 3), dtype=torch.uint8).expand(-1, 32 * 32, -1).flatten(1)
    gradients = []
    for chunk in (5, 2):
        monkeypatch.setattr(timm_embedder, "_CHUNK", chunk * 32 * 32)
        spec = f"timm:name={ENCODER},weights={weights},stain=0"
        embedder = create_embedder(spec, rows.shape[1], [], 0).train()
        embedder.fit_scale(torch.full((3,), 128.0), torch.full((3,), 64.0))
        embedder(rows).square().sum().backward()
        gradients.append(torch.cat([p.grad.flatten() for p in embedder.parameters()]))
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4 * gradients[0].abs().max().item())
