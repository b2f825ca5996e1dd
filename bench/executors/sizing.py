"""Which device suits a cohort, and how many trials fit on it. Nothing here is ever timed."""

import os
from collections.abc import Sequence

import loky
import numpy as np
import torch

from bench.protocol.settings import Settings
from bench.training import hardware
from bench.training.batches import MAX_TILES
from bench.trials.trial import Trial
from milzoo.data.store import CropStore, FeatureStore
from milzoo.embedders import embedder_class

_TORCH_BYTES = 500 << 20

# A core takes this long for the calls of a step, and does so many multiplications a second.
_CPU_STEP_SECONDS, _CPU_RATE = 6e-4, 2.5e10
_GPU_BAG_SECONDS = 5e-4
"""A GPU takes up to this long for a bag of any usual size, as starting its kernels is the work."""

_SMALL_BAG_WORK = 5e8
"""Multiplications in a bag's first layer, below which one trial leaves most of a GPU idle."""

_WORKING_SHARE = 0.25
"""Of a GPU's free memory, what the trials work in. Bags may stay in the rest."""


def cores() -> int:
    """Those that this process may use, under its affinity, its container and its SLURM job."""
    count: int = loky.cpu_count()
    return min(count, int(os.environ.get("SLURM_CPUS_ON_NODE") or count))


def gpu_is_faster(store: FeatureStore, settings: Settings, gpus: int) -> bool:
    """Small bags go faster with a trial on each core than through a GPU's queue."""
    if embedder_class(settings.model.embedder).takes_pixels:
        return True
    # The backward pass and the pooler make a step about three times its first layer.
    core_seconds = 3 * _bag_work(store, settings) / _CPU_RATE
    core_seconds += _CPU_STEP_SECONDS / settings.train.batch_size
    return core_seconds / cores() > _GPU_BAG_SECONDS / gpus


def cpu_workers(trials: Sequence[Trial]) -> int:
    """As many as the cores and the memory that this process may use allow."""
    by_cores = cores() // max(trial.settings.train.threads for trial in trials)
    need = _TORCH_BYTES + max(map(_working_memory, trials))
    return max(1, min(by_cores, (hardware.memory_limit() - _TORCH_BYTES) // need))


def gpu_lanes(trials: Sequence[Trial], memory: int) -> int:
    """Trials at a time on a GPU with so many bytes. Each lane captures its own graphs."""
    work = max(_bag_work(trial.cohort.store, trial.settings) for trial in trials)
    fitting = int(_WORKING_SHARE * memory) // max(map(_working_memory, trials))
    return max(1, min(4 if work < _SMALL_BAG_WORK else 2, fitting))


def room_for_bags(device: torch.device) -> int:
    return int((1 - _WORKING_SHARE) * torch.cuda.mem_get_info(device)[0])


def _bag_work(store: FeatureStore, settings: Settings) -> float:
    """The multiplications of the first layer on a mean training bag."""
    tiles = np.minimum(store.sizes, settings.train.tiles or np.inf).mean()
    return float(tiles * store.width * (settings.model.width or store.width))


def _working_memory(trial: Trial) -> int:
    """The bytes of the largest pass, for the built-in pooler that needs most per tile."""
    store, settings = trial.cohort.store, trial.settings
    if isinstance(store, CropStore):
        return 3500 << 20  # Passes of crops have a fixed size, and this is a ResNet34's.
    width, largest = settings.model.width or store.width, int(store.sizes.max())

    def tiles(bags: int, sample: int) -> int:
        bag = min(largest, sample or largest)
        return max(bag, min(bags * bag, MAX_TILES))

    training = tiles(settings.train.batch_size, settings.train.tiles)
    testing = tiles(len(trial.split.test), settings.eval.tiles)
    return 4 * max(
        training * (2 * store.width + 36 * width + 512), testing * (2 * store.width + 12 * width)
    )
