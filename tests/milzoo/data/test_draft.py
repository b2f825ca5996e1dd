"""A first load reads each file once, and gives the store that reading them again would give."""

import errno
import shutil

import numpy as np
import pytest

from milzoo.data import cache, draft, packing, threads
from tests import formats


@pytest.fixture(autouse=True, params=["in turn", "in threads"])
def _threads(request, monkeypatch):
    if request.param == "in threads":
        monkeypatch.setattr(threads, "SMALL_BYTES", 0)


def contents(store):
    return {path.name: path.read_bytes() for path in store.folder.iterdir()}


def leftovers(tmp_path):
    return [*tmp_path.glob("cache/surveys/*.draft"), *tmp_path.glob("cache/stores/*/scratch")]


@pytest.mark.parametrize("bag", ["slide", "patient"])
@pytest.mark.parametrize("layout", ["trident_pt", "stamp", "torchmil"])
def test_each_file_is_read_once_though_some_are_dropped(load, slides, tmp_path, reads, layout, bag):
    slides[1].features[-1, -1] = np.nan
    slides[2].features = slides[2].features[:, :5]
    slides[0].features = slides[6].features
    for number, slide in enumerate(slides):  # so that patients are in another order than slides
        slide.patient, slide.label = f"p{number % 4}", "ab"[number % 2]
    options = {"features": formats.WRITERS[layout](tmp_path / "in", slides), "bag": bag}
    first = load(**options, drop=True)
    assert [slide for slide, _ in first.dropped] == ["s00", "s01", "s02", "s06"]
    assert sorted(reads) == [slide.id for slide in slides]
    assert not leftovers(tmp_path)
    features = {slide.id: slide.features for slide in slides}
    expected = [features[slide] for own in first.slides for slide in own]
    np.testing.assert_array_equal(first.store.features, np.concatenate(expected))
    drafted = contents(first.store)
    shutil.rmtree(first.store.folder)
    assert contents(load(**options, drop=True).store) == drafted


def test_a_mix_of_float_types_is_stored_as_float32(load, slides):
    slides[3].features = slides[3].features.astype(np.float16)
    expected = np.concatenate([slide.features for slide in slides], dtype=np.float32)
    np.testing.assert_array_equal(load().store.features, expected, strict=True)


@pytest.mark.parametrize(("module", "step"), [(cache, "survey"), (packing, "mean_and_variance")])
def test_an_interrupted_load_leaves_nothing_half_done(
    load, slides, tmp_path, monkeypatch, module, step
):
    work, calls = getattr(module, step), iter(range(99))

    def interrupted(*arguments):
        if next(calls) == 4:
            raise KeyboardInterrupt
        return work(*arguments)

    monkeypatch.setattr(module, step, interrupted)
    with pytest.raises(KeyboardInterrupt):
        load()
    assert not [*leftovers(tmp_path), *tmp_path.glob("cache/stores/*/tiles")]
    expected = np.concatenate([slide.features for slide in slides])
    np.testing.assert_array_equal(load().store.features, expected)


def test_a_refused_cohort_leaves_no_draft(refusal, slides, tmp_path):
    slides[5].features[0, 0] = np.inf
    assert "NaN or infinite features: s05" in refusal()
    assert not leftovers(tmp_path)


def test_the_draft_of_a_killed_load_is_removed(load, tmp_path):
    load()
    (surveys,) = tmp_path.glob("cache/surveys/*.json")
    formats.place(surveys.with_suffix(".draft") / "features").write_bytes(b"half")
    load()
    assert not leftovers(tmp_path)


def test_a_copy_of_a_stored_cohort_loads_on_a_full_disk(load, slides, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    store = load().store
    monkeypatch.setattr(draft, "_append", full)
    assert load(features=formats.npz(tmp_path / "copy", slides)).store.folder == store.folder
    assert not leftovers(tmp_path)


def test_progress_is_drawn_only_on_a_terminal(load, tmp_path, monkeypatch, capsys):
    load()
    assert not capsys.readouterr().err.strip()
    shutil.rmtree(tmp_path / "cache")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    load()
    drawn = capsys.readouterr().err
    assert all(text in drawn for text in ("Checking", "Packing", "12/12"))
