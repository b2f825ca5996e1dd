import errno
import hashlib
import io
import json
import tarfile
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from huggingface_hub import constants

import bench
from bench.cli import main
from bench.download.ready import hub, panda
from bench.download.ready.archive import unpack
from milzoo.data.workspace import Workspace
from milzoo.errors import InputError
from tests.bench.download import mirror
from tests.bench.download.mirror import saved

TORCHMIL, HOME = "torchmil/Camelyon16_MIL", "dataset/patches_512"
UNI = f"/datasets/{TORCHMIL}/resolve/main/{HOME}/features/features_UNI.tar.gz"
COORDS = np.array([[0, 0], [512, 0], [512, 512]])
LYMPH_NODES = {"normal_001": 0, "normal_002": 0, "tumor_001": 1, "tumor_002": 1}
LYMPH_NODES |= {"test_001": 1, "test_003": 0}
SCORES = ["0+0", "3+3", "3+4", "4+3", "4+4", "5+5"]
BIOPSIES = {f"{n:x}" * 32: n % 6 for n in range(12)}
TRAIN_CSV = "image_id,data_provider,isup_grade,gleason_score,kfold\n" + "".join(
    f"{slide},radboud,{grade},{SCORES[grade]},0\n" for slide, grade in BIOPSIES.items()
)


def bag(slide):
    return np.random.default_rng(list(slide.encode())).random((3, 4), np.float32)


def tar(files, links=()):
    def write(file):
        with tarfile.open(fileobj=file, mode="w:gz") as archive:
            for name, target in links:
                link = tarfile.TarInfo(name)
                link.type, link.linkname = tarfile.SYMTYPE, target
                archive.addfile(link)
            for name, content in files.items():
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))

    return saved(write)


def h5(**arrays):
    with h5py.File(file := io.BytesIO(), "w") as content:
        content.update(arrays)
    return file.getvalue()


def publish(service, repository, folder, files):
    """Serve `files` and their listing, as the hub's API does. Archives lie in Git LFS."""
    entries = []
    for name, content in files.items():
        path, size = f"{folder}/{name}", len(content)
        service.files[f"/datasets/{repository}/resolve/main/{path}"] = content
        entry = {"oid": hashlib.sha1(b"blob %d\0" % size + content).hexdigest()}
        if name.endswith(".gz"):
            lfs = {"oid": hashlib.sha256(content).hexdigest(), "size": size, "pointerSize": 130}
            entry = {"oid": "0" * 40, "lfs": lfs}
        entries.append(entry | {"type": "file", "path": path, "size": size})
    service.files[f"/api/datasets/{repository}/tree/main/{folder}"] = json.dumps(entries).encode()


@pytest.fixture(autouse=True)
def usual_host(service, monkeypatch):
    """The stand-in takes the hub's place, too."""
    monkeypatch.setattr(constants, "ENDPOINT", service.url)
    template = service.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setenv("HF_TOKEN", "made-up")


@pytest.fixture(autouse=True)
def published(service):
    def arrays(make):
        return tar({f"any/{s}.npy": saved(lambda f, s=s: np.save(f, make(s))) for s in LYMPH_NODES})

    archives = {
        "features/features_resnet50.tar.gz": arrays(lambda slide: -bag(slide)),
        "coords.tar.gz": arrays(lambda _: COORDS),
        "patch_labels.tar.gz": arrays(lambda slide: [0, LYMPH_NODES[slide], 0]),
        "labels.tar.gz": arrays(lambda slide: [float(LYMPH_NODES[slide])]),
        "features/features_UNI.tar.gz": arrays(bag),
    }
    publish(service, TORCHMIL, HOME, archives)
    tensors = {
        f"pt_files/{s}.pt": saved(lambda f, s=s: torch.save(torch.tensor(bag(s)), f))
        for s in BIOPSIES
    }
    publish(service, "Dearcat/CPathPatchFeature", "panda/r50", tensors)
    patches = {f"{slide}.h5": h5(coords=COORDS) for slide in BIOPSIES}
    publish(service, "Dearcat/CPathPatchFeature", "panda/patches", patches)
    batches = {f"{s}.h5": h5(features=bag(s)[None], coords=COORDS[None]) for s in BIOPSIES}
    publish(service, "MahmoodLab/UNI2-h-features", "PANDA", {"panda.tar.gz": tar(batches)})


def loaded(suite, data):
    cohort = bench.Suite.load(suite, data).cohort(Workspace(data.with_name("cache")))
    assert np.array_equal(cohort.store.features, np.vstack(list(map(bag, cohort.bags))))
    assert cohort.store.coords is not None
    names = [cohort.task.classes[label] for label in cohort.labels]
    return cohort, dict(zip(cohort.bags, names, strict=True))


def test_camelyon_comes_with_its_test_set_and_tile_labels(service, download, data, capsys):
    assert download("camelyon16", "--ready") == 0
    cohort, labels = loaded("camelyon16", data)
    assert labels == {slide: ["normal", "tumor"][label] for slide, label in LYMPH_NODES.items()}
    assert [cohort.bags[n] for n in cohort.splits[0].test] == ["test_001", "test_003"]
    assert cohort.store.tile_labels.reshape(6, 3)[:, 1].tolist() == [0, 0, 1, 0, 1, 1]
    assert cohort.encoder == "UNI"
    assert not any("resnet50" in address for address in service.fetched())
    assert not list(data.rglob("*.gz"))
    assert download("camelyon16", "--ready", "resnet50") == 2
    assert "holds torchmil's uni features" in capsys.readouterr().err


def test_panda_gets_the_organisers_grades(service, download, data, tmp_path, monkeypatch):
    tables = dict(zip(panda.TABLES.paths, [TRAIN_CSV.encode(), b"image_id,group_id"], strict=True))
    commit = mirror.commit(tmp_path / panda.TABLES.repository, tables)
    monkeypatch.setattr(panda, "TABLES", replace(panda.TABLES, commit=commit))
    (tmp_path / "config").write_text(f'[url "{tmp_path}"]\ninsteadOf = {service.url}')
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    assert download("panda", "--ready") == 0
    cohort, labels = loaded("panda-isup", data)
    assert labels == {slide: str(grade) for slide, grade in BIOPSIES.items()}
    assert cohort.encoder == "resnet50"
    assert list(loaded("panda-g5", data)[1].values()) == (["other"] * 5 + ["G5"]) * 2


def test_uni2_is_read_as_it_is_beside_the_users_own_labels(download, data):
    data.mkdir()
    (data / "train.csv").write_text(TRAIN_CSV)
    assert download("panda-isup", "--ready", "UNI2-h") == 0
    assert loaded("panda-isup", data)[0].encoder == "uni2-h"


@pytest.mark.parametrize(("mirrored", "token"), [(False, "Bearer made-up"), (True, None)])
def test_the_token_goes_to_the_hub_and_not_to_a_mirror(service, data, mirrored, token):
    server = ["--server", service.url] * mirrored
    assert main(["download", "camelyon16", "--ready", "--to", str(data), *server]) == 0
    assert service.tokens == {token}


def test_run_names_the_command_and_asks_no_server(service, data, capsys):
    assert main(["run", "--suite", "camelyon16", "--data", str(data), "--dry-run"]) == 2
    assert "bench download camelyon16 --ready --to" in capsys.readouterr().err
    assert not service.requests


def test_a_full_disk_keeps_the_bytes_that_came(service, download, data, monkeypatch, capsys):
    def filling(url, file, **keywords):
        if not url.endswith(UNI):
            return http_get(url, file, **keywords)
        file.write(service.files[UNI][:100])
        file.flush()
        raise OSError(errno.ENOSPC, "No space left on device")

    http_get = hub.http_get
    monkeypatch.setattr(hub, "_TRANSFERS", 1)  # so that none is under way when the last one fails
    with monkeypatch.context() as patch:
        patch.setattr(hub, "http_get", filling)
        assert download("camelyon16", "--ready") == 2
    assert "Free some space" in capsys.readouterr().err
    assert not list(data.glob("[!.]*"))
    assert download("camelyon16", "--ready") == 0
    assert [part for address, part in service.requests if address == UNI] == ["bytes=100-"]
    loaded("camelyon16", data)


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        (["corrupt", "corrupt"], "wrong checksum twice"),
        (["gated"], f"{TORCHMIL} is gated. Ask for access"),
        ([503], "Check the network"),
    ],
)
def test_a_failure_gets_one_message_and_leaves_no_half_cohort(
    service, download, data, monkeypatch, capsys, faults, message
):
    monkeypatch.setattr(hub, "_TRANSFERS", 1)
    service.faults[UNI] = faults
    assert download("camelyon16", "--ready") == 2
    assert message in capsys.readouterr().err
    assert not list(data.glob("[!.]*"))
    assert download("camelyon16", "--ready") == 0


def test_no_network_gets_one_message(download, data, monkeypatch, capsys):
    def unreachable(*_):
        raise OSError(errno.ENETUNREACH, "Network is unreachable")

    monkeypatch.setattr("time.sleep", lambda _: None)
    monkeypatch.setattr("socket.socket.connect", unreachable)
    assert download("camelyon16", "--ready") == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert "Network is unreachable). Check the network." in message
    assert not data.exists()


@pytest.mark.parametrize(
    ("name", "message"), [("../../a.pt", "not safe to write"), ("a.zip", "has no *.pt")]
)
def test_another_layout_is_refused(service, download, data, capsys, name, message):
    publish(service, "Dearcat/CPathPatchFeature", "panda/r50", {name: b"x"})
    assert download("panda", "--ready") == 2
    assert message in capsys.readouterr().err
    assert not data.exists()


def test_an_archive_writes_only_plain_files_into_its_folder(tmp_path):
    files = {"../a.npy": b"a", f"{tmp_path}/b.npy": b"b", "up/c.npy": b"c", "._a.npy": b""}
    archive = tmp_path / "x.tar.gz"
    archive.write_bytes(tar(files | {"run.sh": b""}, [("up", ".."), ("d.npy", "../x.tar.gz")]))
    unpack(archive, ".npy", tmp_path / "out")
    found = sorted(p.relative_to(tmp_path).as_posix() for p in tmp_path.rglob("*"))
    assert found == ["out", "out/a.npy", "out/b.npy", "out/c.npy", "x.tar.gz"]
    assert Path(tmp_path, "out/c.npy").read_bytes() == b"c"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (tar({"a/x.npy": b"", "b/x.npy": b""}), "two files named x.npy"),
        (tar({"x.txt": b""}), "no .npy files"),
        (b"<html>", "cannot be unpacked"),
    ],
    ids=["twice", "empty", "not an archive"],
)
def test_a_bad_archive_is_refused(tmp_path, content, message):
    (tmp_path / "x.tar.gz").write_bytes(content)
    with pytest.raises(InputError, match=message):
        unpack(tmp_path / "x.tar.gz", ".npy", tmp_path / "out")
