import os
import shlex
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

import bench
from bench.executors import job_arrays, slurm
from bench.executors.job_arrays import Detached
from bench.executors.slurm import SlurmExecutor
from bench.experiment import Experiment
from bench.training import hardware
from milzoo import InputError
from tests import faults
from tests.cohorts import make_suite, make_trial
from tests.faults import wait_for

project = faults.project

CLIENTS = ("sbatch", "scancel", "scontrol", "squeue", "srun")
ON_SLURM = ("--executor", "slurm")
LOCAL = ("--device", "cpu", "--workers", 0)


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    """A running cluster's folder. Its `bin/` has SLURM's commands, bound to its own network."""
    path = f"{os.environ['PATH']}:/usr/sbin"
    if not all(shutil.which(name, path=path) for name in ("slurmctld", "slurmd", "munged", "ip")):
        pytest.skip("SLURM's daemons are not installed")
    if subprocess.run(["unshare", "--net", "--pid", "--fork", "--mount-proc", "true"]).returncode:
        pytest.skip("only root can make the namespaces for a cluster")
    folder, script = tmp_path_factory.mktemp("slurm"), Path(__file__).parents[2] / "slurm.sh"
    # The cluster ends with `cat`, so with this process at the latest.
    with subprocess.Popen(
        [script, folder, "sh", "-c", "echo ready; exec cat"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PATH": path},
    ) as cluster:
        assert cluster.stdout.readline() == b"ready\n"
        (folder / "bin").mkdir()
        for name in CLIENTS:
            enter = ["nsenter", f"--target={cluster.pid}", "--net", "--uts", "env", f"PATH={path}"]
            (folder / "bin" / name).write_text(f'#!/bin/sh\nexec {shlex.join(enter)} {name} "$@"\n')
            (folder / "bin" / name).chmod(0o755)
        yield folder


@pytest.fixture
def cluster(node, monkeypatch):
    monkeypatch.setenv("PATH", f"{node / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("SLURM_CONF", str(node / "slurm.conf"))
    monkeypatch.setattr(job_arrays, "_LONGEST_PAUSE", 0.5)
    yield
    ask("scancel", "--me")
    wait_for(lambda: not queue())


@pytest.fixture
def background(cluster):
    """Calls a function while the test goes on. Cancelling its jobs ends it if the test fails."""
    with ThreadPoolExecutor(1) as pool:
        yield pool.submit
        ask("scancel", "--me")


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


def queue(*options):
    return ask("squeue", "--noheader", "--array", "--format=%i", *options)


@pytest.mark.parametrize(
    "target", ["--time-column days --event-column died", "--label-column days --task regression"]
)
def test_survival_and_regression_give_what_they_do_here(cluster, project, target):
    table = pd.read_csv(project.folder / "study.csv")
    patient = pd.factorize(table.case_id)[0]
    table = table.assign(days=100 + 7 * patient, died=(patient % 4 > 0).astype(int))
    table.to_csv(project.folder / "study.csv", index=False)
    options = ("--poolers", "attention", *target.split())
    assert project.run("far", *options, *ON_SLURM, "--jobs", 1) == 0
    assert project.run("here", *options, *LOCAL) == 0
    assert project.results("far") == project.results("here")


def test_a_later_command_collects_what_the_local_executor_would_give(cluster, project, performed):
    (project.folder / "raise").touch()
    poolers = ("--poolers", "unruly", "median", "flow-mil")
    options = (*poolers, *ON_SLURM, "--partition", "closed", "--detach")
    for _ in range(2):
        assert project.run("far out", *options, "--jobs", 3) == 3
        # The cluster allows two tasks to an array.
        assert [job.partition("_")[2] for job in queue("--sort=i")] == ["0", "1", ""]
    for job in queue():
        ask("scontrol", "update", f"JobId={job}", "Partition=main")
    wait_for(lambda: not queue())
    assert project.run("far out", *options, "--jobs", 3) == 1
    assert not performed
    assert [path.name for path in project.folder.glob("far out/runs/study/slurm/*")] == ["lock"]
    assert project.run("here", *poolers, *LOCAL) == 1
    assert project.results("far out") == project.results("here")
    assert project.run("far out", *options, "--jobs", 0) == 3  # The failures, and they alone.
    assert len(queue()) == 1


def test_a_job_goes_on_from_its_checkpoint_after_a_time_limit_and_a_pre_emption(project, cluster):
    (project.folder / "stall").touch()
    options = ("--poolers", "unruly", *ON_SLURM, "--cpus", 2)
    assert project.run("out", *options, "--detach", folds=1) == 3
    (job,) = queue()
    wait_for(lambda: len(project.epochs()) == 2)
    ask("scancel", "--signal=USR2", job)  # What SLURM sends as the limit comes near.
    wait_for(lambda: len(project.epochs()) == 3)
    ask("sbatch", "--partition=urgent", "--output=/dev/null", "--wrap=true")
    wait_for(lambda: len(project.epochs()) == 4)
    assert queue() == [job]
    (project.folder / "stall").unlink()
    assert project.run("out", *options, folds=1) == 0
    assert [epoch for _, epoch in project.epochs()] == [1, 2, 2, 2, 3]
    project.run("here", "--poolers", "unruly", *LOCAL, folds=1)
    assert project.results("out") == project.results("here")


def test_ctrl_c_leaves_the_jobs_and_a_new_pooler_adds_only_its_own(background, project):
    options = (*ON_SLURM, "--partition", "closed", "--poolers", "mean")
    background(lambda: wait_for(queue) and os.kill(os.getpid(), signal.SIGINT))
    assert project.run("out", *options) == 130
    assert project.run("out", *options, "max", "--detach") == 3
    lists = project.folder.glob("out/runs/study/slurm/*/tasks.json")
    assert [file.read_text().count(",") + 1 for file in lists] == [2, 2]
    assert len(queue()) == 2


def test_cancelled_jobs_are_noticed_and_tried_again_only_by_the_next_command(
    background, tmp_path, no_report
):
    def sweep(detach):
        executor = SlurmExecutor("closed", jobs=2, detach=detach)
        return bench.sweep(
            make_suite(), "lse", {"train.lr": [0.1, 0.2]}, out=tmp_path, executor=executor
        )

    sweeping = background(sweep, detach=False)
    wait_for(lambda: sweeping.done() or len(queue()) == 2)
    ask("scancel", "--me")
    result = sweeping.result(120)
    assert result.failed == 6
    assert "its SLURM job ended as CANCELLED" in next(iter(result.sweeps.values())).error[0]
    assert not queue()
    with pytest.raises(Detached):
        sweep(detach=True)
    assert len(queue()) == 2


def test_map_keeps_the_order_and_gives_a_killed_job_a_second_chance(cluster, tmp_path):
    def square(number):
        mark = tmp_path / "killed"
        if number == 2 and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return number**2

    assert SlurmExecutor().map(square, [2, 3], tmp_path / "jobs") == [4, 9]
    assert (tmp_path / "killed").exists()


def test_map_knows_its_items_again_and_says_why_they_wait(cluster, tmp_path, caplog):
    job_arrays._explain_once.cache_clear()
    executor, name = SlurmExecutor(cpus=64, detach=True), "slide 1"
    # Equal, but pickled differently: the first holds one string twice.
    for item in ([name, name], [name, name.upper().lower()]):
        with pytest.raises(Detached):
            executor.map(partial(sorted, reverse=True), [item], tmp_path)
    assert len(queue()) == 1
    assert "Its reason: PartitionConfig" in caplog.text


def test_a_job_that_fails_twice_is_reported_with_its_cause_and_its_log(cluster, tmp_path):
    with pytest.raises(InputError, match=r"1 of 1 task failed.* ValueError: invalid literal"):
        SlurmExecutor().map(int, ["x"], tmp_path)
    logs = list(tmp_path.glob("*/*"))
    assert len(logs) == 2
    assert all("Traceback" in log.read_text() for log in logs)


def test_precision_is_resolved_by_a_gpu_node_and_only_once(cluster, tmp_path, monkeypatch):
    def native_bf16(device):
        return device == "cuda" and "SLURM_STEP_GPUS" in os.environ

    monkeypatch.setattr(slurm, "has_native_bf16", native_bf16)
    monkeypatch.setattr(hardware, "_BF16_WORK", 0)
    for _ in range(2):
        experiment = Experiment.prepare(make_suite(), SlurmExecutor(gpus=1, cpus=1), tmp_path)
        assert experiment.settings.train.precision == "bf16"
        monkeypatch.setattr(slurm, "JobArrays", None)


def test_a_dry_run_submits_nothing(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "_BF16_WORK", 0)
    plan = bench.plan(make_suite(), ["mean"], out=tmp_path, executor=SlurmExecutor("closed"))
    assert plan.to_do == {"mean": 3}
    assert not queue()


def test_the_resources_reach_the_scheduler(cluster, project):
    options = shlex.split(
        "--partition closed --gpus 1 --cpus 2 --memory 3G --time 1-2:03:00 --sbatch comment='a b'"
    )
    assert project.run("out", *ON_SLURM, *options, "--detach") == 3
    shown = " ".join(ask("squeue", "--noheader", "--format=%P %b %C %m %l %k"))
    assert shown == "closed gres:gpu:1 2 3G 1-02:03:00 a b"


def test_slurm_s_refusal_is_passed_on(cluster, project, capsys):
    assert project.run("out", *ON_SLURM, "--partition", "nowhere") == 2
    assert "SLURM refused the jobs. sbatch: error: invalid partition" in capsys.readouterr().err
    assert not list(project.folder.glob("out/runs/study/slurm/*/"))


def test_a_silent_scheduler_is_not_taken_for_an_empty_queue(cluster, project, monkeypatch):
    options = (*ON_SLURM, "--partition", "closed", "--detach")
    assert project.run("out", *options) == 3
    (project.folder / "squeue").symlink_to(shutil.which("false"))
    with monkeypatch.context() as patch:
        patch.setenv("PATH", f"{project.folder}:{os.environ['PATH']}")
        assert project.run("out", *options) == 3
    assert len(queue()) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--partition gpu", "--partition goes with --executor slurm"),
        ("--executor slurm", "Is this a SLURM login node?"),
        ("--executor slurm --device cuda", "--gpus chooses the device"),
        ("--executor slurm --gpus many", "as in a100:1"),
        ("--executor slurm --memory 16", "with its unit"),
        ("--executor slurm --time 4h", "H:MM:SS"),
        ("--executor slurm --time 1", "at least 5 minutes"),
        ("--executor slurm --sbatch gres=gpu:1", "sets sbatch's --gres itself"),
        ("--executor slurm --sbatch 'comment=a\nb'", "line break"),
    ],
)
def test_bad_options_get_one_message(project, capsys, monkeypatch, options, message):
    monkeypatch.setenv("PATH", str(project.folder))  # Whatever happens, no real cluster is reached.
    assert project.run("out", *shlex.split(options)) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("epochs", "again", "jobs", "sizes"),
    [
        (1, False, None, [6]),
        (100_000, False, None, [1] * 6),
        (1, True, None, [1] * 6),
        (1, False, 4, [2, 2, 1, 1]),
    ],
)
def test_short_trials_share_a_task_and_long_ones_have_their_own(
    tmp_path, epochs, again, jobs, sizes
):
    trial = make_trial(tmp_path, "mean", make_suite().updated({"train.epochs": epochs}))
    shares = slurm.divide(dict.fromkeys("abcdef", trial), jobs, list("abcdef"), again)
    assert list(map(len, shares)) == sizes
    assert [key for share in shares for key in share] == list("abcdef")
