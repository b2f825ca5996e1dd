"""A timm model as an encoder of tiles."""

from itertools import pairwise, product

import timm
import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from milzoo.errors import InputError
from milzoo.hardware import has_native_bf16
from milzoo.layers.backbone import Backbone
from milzoo.slides.image import Pixels
from milzoo.slides.settings import Preparation

# Pixels in a batch. On a CPU, activations that stay in the cache matter more than large products.
_CPU_PIXELS, _GPU_PIXELS = 1 << 19, 1 << 23


class Encoder:
    """A frozen backbone, arranged for speed: (tiles, side, side, RGB) bytes -> float32 features.

    Attributes:
        side: The pixels that a tile must be read at.
        batch: How many tiles to pass at once.
    """

    def __init__(self, settings: Preparation, device: str):
        self.device = torch.device(device)
        if self.device.type == "cuda" and not torch.cuda.is_available():
            raise InputError(
                "There is no GPU here to embed the slides. On a cluster, first run "
                "`python -m bench prepare --executor slurm --gpus 1`."
            )
        self.precision = settings.precision
        if self.precision == "auto":
            self.precision = "bf16" if has_native_bf16(self.device.type) else "fp32"
        backbone = Backbone(settings.encoder, settings.weights, settings.encoder_options).eval()
        mean, std = 255 * torch.tensor([backbone.mean, backbone.std])[..., None, None]
        if isinstance(backbone.model, timm.models.ResNet):
            _fold_batch_norms(backbone.model)
            stem = backbone.model.get_submodule("conv1")
            if self.precision == "bf16" and type(stem) is nn.Conv2d:
                mean, std = _fold_normalisation(stem, mean, std)
        if self.precision == "bf16":
            _round_weights(backbone)
        self._backbone = backbone.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._mean, self._std = mean.to(self.device), std.to(self.device)
        self.side = backbone.side or settings.tile
        on_cpu = _CPU_PIXELS * max(1, torch.get_num_threads() // 2)
        pixels = min(on_cpu, _GPU_PIXELS) if self.device.type == "cpu" else _GPU_PIXELS
        self.batch = max(1, pixels // self.side**2)

    @torch.inference_mode()
    def __call__(self, tiles: Pixels) -> Tensor:
        # Only the strides change, so the images are channels-last with no copy.
        images = torch.from_numpy(tiles).to(self.device).permute(0, 3, 1, 2)
        images = images.float().sub_(self._mean).div_(self._std)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16"):
            features: Tensor = self._backbone(images)
        return features.float().cpu()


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

    Each weight of a kernel makes up for the rounding of the one before. On flat colour, such as
    glass, their errors would otherwise add up.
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
