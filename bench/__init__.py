"""The harness that compares poolers. See docs/own-cohort.md."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bench.api import plan, run, sweep
    from bench.executor import LocalExecutor
    from bench.leaderboard.publish import Result, rewrite
    from bench.prediction import predict
    from bench.slurm import SlurmExecutor
    from bench.suite import Suite

__all__ = [
    "LocalExecutor",
    "Result",
    "SlurmExecutor",
    "Suite",
    "plan",
    "predict",
    "rewrite",
    "run",
    "sweep",
]

# Imported on first use, so that `python -m bench --help` need not wait for torch.
_HOMES = {
    "LocalExecutor": "executor",
    "Result": "leaderboard.publish",
    "SlurmExecutor": "slurm",
    "Suite": "suite",
    "plan": "api",
    "predict": "prediction",
    "rewrite": "leaderboard.publish",
    "run": "api",
    "sweep": "api",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'bench' has no attribute '{name}'")
        return getattr(import_module(f"bench.{_HOMES[name]}"), name)
