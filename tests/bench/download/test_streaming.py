import shutil
from collections import defaultdict
from threading import Event
from types import SimpleNamespace
from uuid import UUID

import h5py
import numpy as np
import pytest

from bench.cli import main
from bench.download import streaming
from bench.protocol.suite import Suite
from milzoo.cohorts import tcga
from milzoo.data.workspace import Workspace
from milzoo.slides.outcome import Outcome
from tests.slides import ENCODER, STROMA, glass, paint, write_slide, write_weights

PROJECTS = {f"TCGA-0{n}-000{n}-01Z-00-DX1.{n}": ("LUAD", "LUSC")[n % 2] for n in range(4)}
IDS = list(PROJECTS)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """The slides that the service hands out, and a suite with a tiny encoder."""
    folder = tmp_path_factory.mktemp("home")
    for n, name in enumerate(IDS):
        plan = paint(glass(1024, 1024), (128, 128, 384 + 128 * n, 512), STROMA)
        write_slide(folder / "slides" / f"{name}.svs", plan, scales=(1, 4))
    weights = write_weights(folder / "weights.safetensors")
    (folder / "lung.toml").write_text(
        "dataset = 'tcga-nsclc'\nadapter = 'tcga'\n[data.prepare]\n"
        f"encoder = '{ENCODER}'\nweights = '{weights}'\ntile = 64\nprecision = 'fp32'\n"
    )
    return folder


@pytest.fixture(autouse=True)
def addresses(service, home):
    """Each slide's address. File ids rise, so the slides come in the order of `IDS`."""
    for n, (name, project) in enumerate(PROJECTS.items()):
        content = (home / "slides" / f"{name}.svs").read_bytes()
        service.add_slide(f"{name}.svs", project, content, file_id=str(UUID(int=n)))
    return list(service.files)


@pytest.fixture
def embed(download, home):
    return lambda *flags: download(str(home / "lung.toml"), "--embed", "--device", "cpu", *flags)


@pytest.fixture
def before_each(monkeypatch):
    """Have a function called with each slide that is about to be embedded."""

    def install(function):
        def prepare(slides, *rest):
            function(slides[0])
            return real(slides, *rest)

        monkeypatch.setattr(streaming, "prepare_slides", prepare)

    real = streaming.prepare_slides
    return install


def embedded(data):
    return sorted(path.stem for path in data.glob("features/*.h5"))


def on_disk(data):
    return sorted(path.name for path in data.rglob("*.svs*"))


def test_features_are_those_of_prepare_and_the_suite_takes_them(embed, home, data, tmp_path):
    assert embed() == 0
    assert on_disk(data) == []
    flags = f"--encoder {ENCODER} --tile 64 --precision fp32 --device cpu".split()
    places = [f"--slides={home / 'slides'}", f"--weights={home / 'weights.safetensors'}"]
    assert main(["prepare", *flags, *places, f"--to={tmp_path / 'plain'}"]) == 0
    for name in IDS:
        with (
            h5py.File(data / "features" / f"{name}.h5") as ours,
            h5py.File(tmp_path / "plain" / f"{name}.h5") as plain,
        ):
            np.testing.assert_array_equal(ours["features"], plain["features"])
    cohort = Suite.load(home / "lung.toml", data).cohort(Workspace(tmp_path / "cache"))
    labels = [cohort.task.classes[label] for label in cohort.labels]
    assert dict(zip(cohort.bags, labels, strict=True)) == PROJECTS


@pytest.mark.parametrize("name", ["tcga32", "tcga-nsclc"])
def test_the_default_settings_are_the_suites(download, monkeypatch, name):
    def prepare(slides, to, settings, device):
        used.append(settings)
        return [Outcome(slides[0], "done")]

    used = []
    monkeypatch.setattr(streaming, "prepare_slides", prepare)
    assert download(name, "--embed") == 0
    assert used == [tcga.Options(**Suite.load(name).file.data).prepare] * 4


def test_the_next_slide_and_no_other_is_fetched_meanwhile(service, addresses, embed, before_each):
    def check(slide):
        position = IDS.index(slide.stem)
        assert asked[addresses[min(position + 1, 3)]].wait(20)
        assert set(service.fetched()) == set(addresses[: position + 2])
        assert not any(slide.with_name(f"{name}.svs").exists() for name in IDS[:position])

    asked = defaultdict(Event, {address: Event() for address in addresses})
    service.before_answer = lambda address: asked[address].set()
    before_each(check)
    assert embed() == 0


def test_a_stopped_run_goes_on_where_it_was(service, addresses, embed, before_each, data):
    def stop(slide):
        if slide.stem == IDS[3]:
            raise KeyboardInterrupt

    before_each(stop)
    assert embed() == 130
    assert (embedded(data), on_disk(data)) == (IDS[:3], [f"{IDS[3]}.svs"])
    # As if it had also stopped between embedding a slide and discarding it.
    (data / ".download" / "slides" / f"{IDS[0]}.svs").write_bytes(service.files[addresses[0]])
    before_each(lambda _: None)
    assert embed() == 0
    assert (embedded(data), on_disk(data)) == (IDS, [])
    assert service.fetched() == addresses


def test_slides_that_were_there_are_embedded_and_stay(service, download, embed, data):
    assert download("tcga-nsclc", "--projects", "LUSC") == 0
    before = {path: path.read_bytes() for path in data.rglob("*.svs")}
    assert embed() == 0
    assert {path: path.read_bytes() for path in data.rglob("*.svs")} == before
    assert embedded(data) == IDS
    assert (len(before), len(service.fetched())) == (2, 4)


def test_failures_leave_nothing_and_the_rest_go_on(service, addresses, embed, data, capsys):
    service.add_slide("TCGA-09-0009-01Z-00-DX1.9.svs", "LUAD", b"not a slide")
    service.faults[addresses[0]] = ["cut", 404]
    assert embed() == 1
    assert "2 files failed" in capsys.readouterr().out
    assert (embedded(data), on_disk(data)) == (IDS[1:], [])


def test_other_features_are_never_mixed_in(service, embed, data, capsys):
    assert embed("--per-project", "1") == 0
    assert embed("--tile", "32") == 2
    assert "tile 64, not 32" in capsys.readouterr().err
    (data / "features" / f"{IDS[3]}.pt").touch()
    assert embed() == 2
    assert "another tool" in capsys.readouterr().err
    assert len(service.fetched()) == 2


@pytest.mark.parametrize(("short", "status"), [(1, 2), (0, 0)])
def test_the_disk_must_hold_two_slides(service, embed, monkeypatch, short, status):
    free = sum(sorted(map(len, service.files.values()))[-2:]) - short
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    assert embed() == status
