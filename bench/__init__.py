"""The harness that compares poolers. See docs/own-cohort.md."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bench.api import StudyResult, plan, run, run_study, sweep
    from bench.executors.local import LocalExecutor
    from bench.executors.slurm import SlurmExecutor
    from bench.prediction.ensemble import predict
    from bench.protocol.suite import Suite
    from bench.publish import Result, rewrite

__all__ = [
    "LocalExecutor",
    "Result",
    "SlurmExecutor",
    "StudyResult",
    "Suite",
    "plan",
    "predict",
    "rewrite",
    "run",
    "run_study",
    "sweep",
]

# Imported on first use, so that `python -m bench --help` need not wait for torch.
_HOMES = {
    "LocalExecutor": "executors.local",
    "Result": "publish",
    "SlurmExecutor": "executors.slurm",
    "StudyResult": "api",
    "Suite": "protocol.suite",
    "plan": "api",
    "predict": "prediction.ensemble",
    "rewrite": "publish",
    "run": "api",
    "run_study": "api",
    "sweep": "api",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'bench' has no attribute '{name}'")
        return getattr(import_module(f"bench.{_HOMES[name]}"), name)
