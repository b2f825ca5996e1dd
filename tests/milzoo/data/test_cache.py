import os
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from filelock import FileLock

from milzoo.data import cache, threads
from milzoo.data import load as loading
from milzoo.data.load import load_slides
from milzoo.data.source import CohortSource
from milzoo.errors import InputError
from tests import formats


def change(slides, tmp_path):
    """Rewrite a slide with the size and date that it had."""
    path = tmp_path / "features" / "s00.npz"
    before = path.stat()
    slides[0].features += 1
    formats.npz(path.parent, slides[:1])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_reopening_reads_no_slide(load, slides, reads):
    first = load()
    reads.clear()
    slides[0].label = "tumour"
    second = load()
    assert (second.store.folder, second.labels[0], reads) == (first.store.folder, 1, [])


def test_a_changed_file_replaces_the_store(load, slides, tmp_path):
    stale = load().store.folder
    change(slides, tmp_path)
    np.testing.assert_array_equal(load().store.features[:11], slides[0].features)
    assert not stale.exists()


def test_new_reading_logic_replaces_the_store(load, monkeypatch):
    stale = load().store.folder
    monkeypatch.setattr(cache, "VERSION", cache.VERSION + 1)
    assert load().store.folder != stale
    assert not stale.exists()


def test_another_cohort_keeps_the_store_it_shares(load, slides, tmp_path):
    other = load(features=formats.npz(tmp_path / "copy", slides)).store
    assert load().store.folder == other.folder
    change(slides, tmp_path)
    load()
    assert pickle.loads(pickle.dumps(other)).features[0, 0] == slides[0].features[0, 0] - 1


def test_a_stale_store_stays_while_a_run_uses_it(load, slides, tmp_path):
    stale = load().store.folder
    change(slides, tmp_path)
    with FileLock(stale.parent / "another.user"):
        load()
        assert stale.exists()
    load()
    assert not stale.exists()


def test_a_killed_build_is_started_again(load):
    store = load().store
    scratch = store.folder.rename(store.folder.with_name("scratch"))
    (scratch / "features").write_bytes(b"half")
    assert len(load().store.features) == store.offsets[-1]
    assert not scratch.exists()


def test_simultaneous_loads_build_once(slides, tmp_path, reads):
    root = formats.npz(tmp_path / "features", slides)
    with ThreadPoolExecutor(3) as pool:
        loaded = list(pool.map(lambda _: load_slides(root, tmp_path / "cache"), range(3)))
    assert len({each.store.folder for each in loaded}) == 1
    assert reads.count("s00") == 1


def test_a_file_that_changes_after_its_check_is_not_stored(load, slides, tmp_path, monkeypatch):
    compare = loading.compare_slides
    monkeypatch.setattr(
        loading, "compare_slides", lambda *a: change(slides, tmp_path) or compare(*a)
    )
    with pytest.raises(InputError, match="s00 changed while it was being read"):
        load()


@pytest.mark.parametrize("small", [0, threads.SMALL_BYTES], ids=["in threads", "in turn"])
def test_memory_does_not_grow_with_the_cohort(tmp_path, monkeypatch, small):
    monkeypatch.setattr(threads, "SMALL_BYTES", small)
    monkeypatch.setattr(threads, "MAX_THREADS", 2)
    bag = np.zeros((1000, 64), np.float32)
    for number in range(60):
        np.save(formats.place(tmp_path / "features" / f"{number}.npy"), bag)
    tracemalloc.start()
    load_slides(tmp_path / "features", tmp_path / "cache")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 15 * bag.nbytes


def test_a_study_reads_each_file_once(slides, tmp_path, reads):
    targets = {f"t{k}": ["" if n == k else n % 2 for n in range(12)] for k in range(10)}
    source = {
        "features": formats.npz(tmp_path / "features", slides),
        "labels": formats.write_labels(tmp_path / "labels.csv", slides, **targets),
    }
    for target in [*targets, *targets]:
        each = CohortSource(**source, label_column=target, skip_unlabelled=True)
        assert len(loading.load_cohort(each, tmp_path / "cache", share=True).bags) == 11
    assert sorted(reads) == [slide.id for slide in slides]
