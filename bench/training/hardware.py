"""What the machine offers: devices, precision, cores and memory."""

import os
import platform
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import psutil
import torch

import milzoo
from bench.protocol.settings import Settings
from milzoo.data.store import CropStore, FeatureStore
from milzoo.errors import InputError

_BF16_WORK = 2e8
"""Multiplications in a step's first layer, below which preparing bf16 costs more than it saves."""


def find_devices(device: str) -> list[torch.device]:
    """The devices that `auto`, `cpu`, `cuda` or `cuda:N` stands for."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise InputError(f"Unknown device '{device}'. Valid: auto, cpu, cuda, cuda:N.")
    # Torch also counts GPUs that it cannot use, as when their driver is too old for it.
    count = torch.cuda.device_count() if device != "cpu" and torch.cuda.is_available() else 0
    gpus = [torch.device("cuda", number) for number in range(count)]
    if device in ("auto", "cpu"):
        return gpus or [torch.device("cpu")]
    if chosen := [gpu for gpu in gpus if device in ("cuda", str(gpu))]:
        return chosen
    raise InputError(f"There is no device '{device}': PyTorch sees {count} GPUs here.")


def resolve_precision(
    settings: Settings, store: FeatureStore, native_bf16: Callable[[], bool]
) -> Settings:
    """Replace `auto` by a choice from the hardware and the cohort's sizes, never from a timing."""
    if settings.train.precision != "auto":
        return settings
    tiles = np.minimum(store.sizes, settings.train.tiles or np.inf).mean()
    work = tiles * settings.train.batch_size * store.width * settings.model.width
    bf16 = (work >= _BF16_WORK or isinstance(store, CropStore)) and native_bf16()
    return settings.updated({"train.precision": "bf16" if bf16 else "fp32"})


@contextmanager
def repeatable(device: torch.device, threads: int) -> Iterator[None]:
    """Fix all that could make two runs differ, and then put the caller's state back."""
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads)
        # Weight decay and softmax make subnormal numbers, on which some CPUs are far slower.
        stack.callback(torch.set_flush_denormal, False)
        torch.set_flush_denormal(True)
        if device.type == "cuda":
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            stack.enter_context(torch.cuda.device(device))
            # By default cuDNN would round float32 to ten bits.
            stack.enter_context(
                torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
            )
            # A plugin may use an operation that has no deterministic kernel: torch then warns.
            stack.callback(torch.set_deterministic_debug_mode, torch.get_deterministic_debug_mode())
            torch.set_deterministic_debug_mode("warn")
            torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
        stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        yield


@cache
def environment(device: str) -> dict[str, str]:
    on_gpu = device == "cuda" and torch.cuda.is_available()
    return {
        "device": device,
        "hardware": torch.cuda.get_device_name()
        if on_gpu
        else str(torch.cpu.get_capabilities().get("cpu_name") or platform.machine()),
        "milzoo": milzoo.__version__,
        "torch": str(torch.__version__),
        "python": platform.python_version(),
    }


def memory_limit(root: Path = Path("/")) -> int:
    """The bytes that this process may use, under its container's and its SLURM job's limits."""
    limits = [psutil.virtual_memory().available]
    if per_node := int(os.environ.get("SLURM_MEM_PER_NODE", 0)):
        limits.append(per_node << 20)
    if per_cpu := int(os.environ.get("SLURM_MEM_PER_CPU", 0)):
        limits.append((per_cpu << 20) * int(os.environ.get("SLURM_CPUS_ON_NODE", 1)))
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controller, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controller else "memory.max"
        relative = Path(group.lstrip("/"))
        for level in (relative, *relative.parents):
            file = root / "sys/fs/cgroup" / controller / level / name
            if file.exists() and (limit := file.read_text().strip()).isdigit():
                limits.append(int(limit))
    return int(min(limits))
