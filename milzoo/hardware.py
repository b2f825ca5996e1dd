"""What a device can compute quickly."""

from functools import cache

import torch


def has_native_bf16(device: str) -> bool:
    """`device` is `cpu` or `cuda`."""
    if device == "cuda":
        return torch.cuda.is_available() and torch.cuda.get_device_capability()[0] >= 8
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


@cache
def is_amd_with_avx512() -> bool:
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_f") and "AMD" in capabilities.get("cpu_name", ""))
