"""A frozen network as an encoder of tiles, on one device or several."""

from collections.abc import Sequence
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import asdict, replace
from itertools import pairwise, product
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np
import timm
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from milzoo.errors import InputError
from milzoo.hardware import has_native_bf16
from milzoo.layers.backbone import Backbone
from milzoo.slides.settings import Preparation

_BATCH_PIXELS = {"cpu": 1 << 22, "cuda": 1 << 23}
_CPU_PASS_PIXELS = 1 << 19  # a CPU takes a batch in passes whose activations stay in its cache


class _Worker(NamedTuple):
    """A place where one batch at a time is encoded."""

    network: nn.Module
    device: torch.device
    stream: torch.cuda.Stream | None


class Encoder:
    """(tiles, side, side, RGB) bytes -> float32 features.

    Up to `workers` threads may call it at once. A GPU has two workers, each with its own stream,
    so that one batch is copied while the other is computed.

    Attributes:
        tile: The pixels that a tile is read at. `recipe.resized` then brings it to `side`.
        batch: How many tiles to pass at once.
        description: The network and its recipe, for the record.
    """

    def __init__(self, settings: Preparation, devices: Sequence[torch.device]):
        self._kind = devices[0].type
        self.precision = settings.precision
        if self.precision == "auto":
            self.precision = "bf16" if has_native_bf16(self._kind) else "fp32"
        backbone = Backbone(settings.encoder, settings.weights, settings.encoder_options).eval()
        self.side = backbone.recipe.side or settings.tile
        normalisation = settings.normalisation or backbone.recipe.normalisation
        self.recipe = replace(backbone.recipe, normalisation=normalisation, side=self.side)
        self.tile = settings.tile if self.recipe.resize else self.side
        self.description = backbone.description | asdict(self.recipe)
        self.batch = max(1, _BATCH_PIXELS[self._kind] // self.side**2)
        on_cpu = _CPU_PASS_PIXELS * max(1, torch.get_num_threads() // 2) // self.side**2
        self._pass = max(1, on_cpu) if self._kind == "cpu" else self.batch

        network = _Frozen(backbone, normalisation, self.side, self.precision == "bf16")
        self._first_device = devices[0]
        self._idle: SimpleQueue[_Worker] = SimpleQueue()
        for number, device in enumerate(devices, 1):
            copy = (network if number == len(devices) else deepcopy(network)).to(device)
            if self._kind == "cuda":
                torch.cuda.synchronize(device)  # other streams do not wait for the weights
                for _ in range(2):
                    self._idle.put(_Worker(copy, device, torch.cuda.Stream(device)))
            else:
                self._idle.put(_Worker(copy, device, None))
        self.workers = self._idle.qsize()
        try:
            self.width = self(self.empty_batch(1).zero_()).shape[1]
        except (AssertionError, RuntimeError, ValueError, AttributeError) as error:
            cause = " ".join(str(error).split())[:300]
            raise InputError(
                f"The encoder '{settings.encoder}' fails on a tile of {self.side} pixels: {cause}"
            ) from error

    def empty_batch(self, tiles: int) -> Tensor:
        """For a GPU it is in pinned memory, without which a copy is not asynchronous."""
        shape, on_gpu = (tiles, self.side, self.side, 3), self._kind == "cuda"
        with torch.cuda.device(self._first_device) if on_gpu else nullcontext():
            return torch.empty(shape, dtype=torch.uint8, pin_memory=on_gpu)

    @torch.inference_mode()
    def __call__(self, tiles: Tensor) -> NDArray[np.float32]:
        worker = self._idle.get()
        try:
            with (
                torch.cuda.device(worker.device) if worker.stream else nullcontext(),
                torch.cuda.stream(worker.stream) if worker.stream else nullcontext(),
                torch.autocast(self._kind, torch.bfloat16, enabled=self.precision == "bf16"),
            ):
                passes = tiles.to(worker.device, non_blocking=True).split(self._pass)
                features = torch.cat([worker.network(each) for each in passes])
                return features.float().cpu().numpy()  # waits for this stream alone
        finally:
            self._idle.put(worker)


def devices_for(device: str) -> list[torch.device]:
    """`cuda` is every GPU."""
    if device.startswith("cuda") and not torch.cuda.is_available():
        raise InputError(
            "There is no GPU here to embed the slides. On a cluster, first run "
            "`python -m bench prepare --executor slurm --gpus 1`."
        )
    if device == "cuda":
        return [torch.device("cuda", number) for number in range(torch.cuda.device_count())]
    return [torch.device(device)]


class _Frozen(nn.Module):
    """A backbone with its normalisation, rearranged for speed."""

    scale: Tensor
    shift: Tensor

    def __init__(self, backbone: Backbone, normalisation: Sequence[float], side: int, bf16: bool):
        super().__init__()
        mean, std = 255 * torch.tensor(normalisation).view(2, 3, 1, 1)
        if isinstance(backbone.model, timm.models.ResNet):
            _fold_batch_norms(backbone.model)
            stem = backbone.model.get_submodule("conv1")
            if bf16 and type(stem) is nn.Conv2d:
                mean, std = _fold_normalisation(stem, mean, std)
        if bf16:
            _round_weights(backbone)
        self.backbone = backbone.to(memory_format=torch.channels_last)
        # A whole line of pixels wide: a CPU is slow to broadcast over a last dimension of 3.
        self.register_buffer("shift", (-mean / std).flatten().repeat(side))
        self.register_buffer("scale", (1 / std).flatten().repeat(side))

    def forward(self, tiles: Tensor) -> Tensor:
        lines = tiles.flatten(2).float()
        torch.addcmul(self.shift, lines, self.scale, out=lines)
        # Only the strides change, so the images are channels-last with no copy.
        features: Tensor = self.backbone(lines.view(tiles.shape).permute(0, 3, 1, 2))
        return features


def _fold_batch_norms(resnet: nn.Module) -> None:
    """In timm's ResNets, a batch norm that is declared right after a convolution follows it."""
    for block in list(resnet.modules()):
        for (first, conv), (second, norm) in pairwise(list(block.named_children())):
            if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                setattr(block, first, fuse_conv_bn_eval(conv, norm))
                setattr(block, second, nn.Identity())


@torch.no_grad()
def _fold_normalisation(stem: nn.Conv2d, mean: Tensor, std: Tensor) -> tuple[Tensor, Tensor]:
    """Let `stem` take whole numbers, which bf16 holds exactly. Returns its new mean and std."""
    assert stem.bias is not None
    stem.weight /= std
    stem.bias += (stem.weight * (mean.round() - mean)).sum((1, 2, 3))
    return mean.round(), torch.ones_like(std)


@torch.no_grad()
def _round_weights(model: nn.Module) -> None:
    """To bf16, once, where autocast would do it for every batch.

    The rounding error of each weight of a kernel is carried into the next. On flat colour, such as
    glass, the errors would otherwise add up.
    """
    for layer in model.modules():
        if type(layer) is nn.Conv2d:
            carried = torch.zeros(layer.weight.shape[:2])
            for y, x in product(*map(range, layer.kernel_size)):
                wanted = layer.weight[..., y, x] + carried
                layer.weight[..., y, x] = wanted.bfloat16()
                carried = wanted - layer.weight[..., y, x]
        if type(layer) in (nn.Conv2d, nn.Linear):
            layer.bfloat16()
