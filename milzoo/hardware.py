"""What a device can compute quickly."""

import torch


def has_native_bf16(device: str) -> bool:
    """`device` is `cpu` or `cuda`."""
    if device == "cuda":
        return torch.cuda.is_available() and torch.cuda.get_device_capability()[0] >= 8
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
