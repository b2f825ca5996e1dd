"""Each command from a cold start, each Python entry point, and reading each format."""

import os
import shutil
import time
from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch

import bench
from bench.cli import main
from milzoo.data.load import load_cohort
from milzoo.data.source import CohortSource
from tests import formats

QUICK = {"train.epochs": 1, "split.repeats": 1}

COMMANDS = {
    "help": "--help",
    "list": "list",
    "check": "check attention",
    "run again": "run {suite} --poolers mean attention",
    "dry run": "run {suite} --dry-run",
    "sweep again": "sweep {suite} --pooler attention --param hidden=64,128",
    "report": "report --out {out}",
    "predict": "predict --run tcga-nsclc --pooler attention --features {data}/features "
    "--to {out}/new --out {out}",
    "tables": "tables --no-run --out {out}",
}


@pytest.fixture(scope="module")
def finished(real_data, tmp_path_factory):
    data, out = real_data("tcga-nsclc"), tmp_path_factory.mktemp("finished")
    suite = bench.Suite.load("tcga-nsclc", data).updated(QUICK)
    bench.run(suite, ["mean", "attention"], out=out)
    bench.sweep(suite, "attention", {"hidden": [64, 128]}, out=out)
    return suite, data, out


@pytest.mark.benchmark(group="commands, on tcga-nsclc")
@pytest.mark.parametrize("name", COMMANDS)
def test_command(benchmark, python, finished, name):
    _, data, out = finished
    settings = " ".join(f"{key}={value}" for key, value in QUICK.items())
    suite = f"--suite tcga-nsclc --data {data} --out {out} --set {settings}"
    words = COMMANDS[name].format(suite=suite, data=data, out=out).split()
    benchmark.pedantic(python, ("-m", "bench", *words), rounds=3, warmup_rounds=1)


@pytest.mark.benchmark(group="commands, on tcga-nsclc")
def test_importing_torch(benchmark, python):
    """The floor under every command but `--help`."""
    code = "import gc, os; gc.disable(); import torch; os._exit(0)"
    benchmark.pedantic(python, ("-c", code), rounds=5)


@pytest.mark.benchmark(group="Python, on tcga-nsclc")
@pytest.mark.parametrize("name", ["run again", "plan", "rewrite", "predict"])
def test_entry_point(benchmark, finished, name):
    suite, data, out = finished
    calls = {
        "run again": lambda: bench.run(suite, ["mean", "attention"], out=out),
        "plan": lambda: bench.plan(suite, out=out),
        "rewrite": lambda: bench.rewrite(out / "leaderboards/tcga-nsclc"),
        "predict": lambda: bench.predict("tcga-nsclc", "attention", data / "features", out=out),
    }
    benchmark.pedantic(calls[name], rounds=2)


@pytest.fixture(scope="module")
def large(slide_size, tmp_path_factory):
    """The flags of a short run on 20 slide-size bags, which is then finished."""
    data, out = slide_size(20), tmp_path_factory.mktemp("large")
    flags = (
        f"--features {data}/features --labels {data}/labels.csv --name large --out {out} "
        "--set train.epochs=1 split.repeats=1"
    )
    assert main(f"run --poolers attention {flags}".split()) == 0
    return {"flags": flags, "data": data, "out": out}


LARGE = {
    "run again": "run --poolers attention {flags}",
    "sweep, 10 new trials": "sweep --pooler attention --param hidden=32,64 {flags}",
    "predict": "predict --run large --pooler attention --features {data}/features "
    "--to {out}/new --out {out}",
}


@pytest.mark.benchmark(group="commands, on slide-size bags")
@pytest.mark.parametrize("name", LARGE)
def test_command_on_large_bags(benchmark, python, large, name):
    benchmark.pedantic(python, ("-m", "bench", *LARGE[name].format(**large).split()))


@pytest.mark.benchmark(group="demo")
def test_demo(benchmark, python, tmp_path):
    benchmark.pedantic(python, ("-m", "bench", "run", "--suite", "demo", "--out", tmp_path))


@pytest.mark.parametrize(
    ("count", "side", "width"), [(200, 5, 192), (4, 60, 1024)], ids=["small", "large"]
)
@pytest.mark.parametrize("name", formats.WRITERS)
def test_reading(benchmark, tmp_path, name, count, side, width):
    random, cells = np.random.default_rng(0), np.indices((side, side)).reshape(2, -1).T
    slides = [
        replace(slide, features=random.random((len(cells), width), np.float32), cells=cells)
        for slide in formats.make_slides(count)
    ]
    features = formats.WRITERS[name](tmp_path / "in", slides)
    formats.write_labels(tmp_path / "labels.csv", slides)
    source, cache = (
        CohortSource(features=features, labels=tmp_path / "labels.csv"),
        tmp_path / "cache",
    )
    benchmark.group = f"reading {count} slides of {side**2} x {width}"
    benchmark.pedantic(
        load_cohort, (source, cache), setup=lambda: shutil.rmtree(cache, True), rounds=2
    )


@pytest.fixture(params=["pt", "h5", "h5 by rows"])
def three_gigabytes(request, tmp_path):
    """300 slides of 5,000 x 1,024 in float16. CLAM and TRIDENT write .h5 with a chunk a row."""
    (folder := tmp_path / "features").mkdir()
    features, coords = torch.randn(5000, 1024).half(), 256 * np.indices((50, 100)).reshape(2, -1).T
    for number in range(300):
        features[0, 0] = number  # Or the slides are refused as copies.
        if request.param == "pt":
            torch.save(features, folder / f"{number}.pt")
            continue
        with h5py.File(folder / f"{number}.h5", "w") as file:
            chunks = (1, 1024) if request.param == "h5 by rows" else None
            file.create_dataset("features", data=features.numpy(), chunks=chunks)
            file["coords"] = coords
    rows = [["slide_id", "patient_id", "label"], *([n, f"p{n}", n % 2] for n in range(300))]
    yield CohortSource(features=folder, labels=formats.write_table(tmp_path / "labels.csv", rows))
    shutil.rmtree(tmp_path)


@pytest.mark.benchmark(group="the first load of 3 GB")
def test_first_load(benchmark, tmp_path, three_gigabytes):
    """Against copying the files, in turns. Both read from memory, and neither syncs the disk."""
    source, out, seconds = three_gigabytes, tmp_path / "out", {"copy": [], "load": []}
    os.sync()

    def timed(name, work, *arguments):
        start = time.perf_counter(), time.process_time()
        work(*arguments, out)
        seconds[name].append((time.perf_counter() - start[0], time.process_time() - start[1]))

    def copy():
        shutil.rmtree(out, ignore_errors=True)
        timed("copy", shutil.copytree, source.features)
        shutil.rmtree(out)

    benchmark.pedantic(timed, ("load", load_cohort, source), setup=copy, rounds=2)
    best = {name: min(times) for name, times in seconds.items()}
    benchmark.extra_info |= best | {"ratio": (ratio := best["copy"][0] / best["load"][0])}
    told = (f"{name} {wall:.2f} s ({core:.2f} core s)," for name, (wall, core) in best.items())
    print(f"\n{benchmark.name}:", *told, f"{ratio:.2f} of the speed of copying")
