"""Keeping a computation out of half precision."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor


def without_autocast(like: Tensor) -> AbstractContextManager[object]:
    """Turn autocast off on the device of `like`. The meta device has none to turn off."""
    return nullcontext() if like.is_meta else torch.autocast(like.device.type, enabled=False)
