"""Tiles stored as rows of pixels, augmented and scaled a whole batch at a time."""

from math import isqrt

import torch
from torch import Tensor, nn

from milzoo.errors import InputError
from milzoo.layers.dense import Standardise

HAEMATOXYLIN = (0.650, 0.704, 0.286)
EOSIN = (0.071, 0.994, 0.112)
"""Optical densities in red, green and blue, as SparseConvMIL's authors give them."""


class Pixels(nn.Module):
    """(tiles, side * side * 3) in 0 to 255 -> scaled float32 (tiles, 3, crop, crop), channels last.

    Each row is a square image, flattened as height x width x RGB. In training every tile gets
    one of the eight flips and quarter turns, and stain factors of its own.

    Args:
        stain: The sd of the factors, around 1, that multiply haematoxylin and eosin.
        crop: The side of the central window that is kept. By default, all of the tile.
        jitter: The sd of the window's shift in training, in pixels. It stops at the tile's edge.
    """

    windows: Tensor
    """(8, crop * crop): the pixels of the central window, in the order of each symmetry."""

    stains: Tensor
    """(2, 3, 3): the projections of optical density on haematoxylin and on eosin."""

    def __init__(
        self, in_features: int, stain: float = 0.02, crop: int | None = None, jitter: float = 0.0
    ):
        super().__init__()
        self.side = isqrt(in_features // 3)
        self.crop = crop or self.side
        if 3 * self.side**2 != in_features or self.side < self.crop:
            wanted = f" at least {crop} pixels wide" if crop else ""
            raise InputError(
                f"This embedder takes square RGB images{wanted}, but each tile here is "
                f"{in_features} numbers. For stored features, set model.embedder=mlp."
            )
        self.margin = (self.side - self.crop) // 2
        self.stain, self.jitter = stain, jitter
        # A whole line of pixels wide: a CPU is slow to broadcast over a last dimension of 3.
        self.standardise = Standardise(3 * self.crop)
        window = self._centre(torch.arange(self.side**2).view(1, self.side, self.side))[0]
        symmetries = [each.rot90(turns) for each in (window, window.T) for turns in range(4)]
        self.register_buffer("windows", torch.stack(symmetries).flatten(1), persistent=False)
        self.register_buffer("stains", _stain_projections(), persistent=False)

    def fit(self, mean: Tensor, std: Tensor) -> None:
        """Scale each channel, given the moments of every column, or just of the three channels."""
        mean, std = mean.reshape(-1, 3), std.reshape(-1, 3)
        variance = std.square().mean(0) + mean.var(0, correction=0)
        self.standardise.fit(mean.mean(0).repeat(self.crop), variance.sqrt().repeat(self.crop))

    def forward(self, rows: Tensor, generator: torch.Generator | None = None) -> Tensor:
        if self.training:
            rgb = self._moved(rows, generator).to(self.stains.dtype)
            rgb = self._restained(rgb, generator) if self.stain else rgb
        else:
            rgb = self._centre(rows.reshape(-1, self.side, self.side, 3))
        scaled: Tensor = self.standardise(rgb.reshape(-1, self.crop, 3 * self.crop))
        return scaled.view(-1, self.crop, self.crop, 3).permute(0, 3, 1, 2)

    def _centre(self, images: Tensor) -> Tensor:
        return images.narrow(1, self.margin, self.crop).narrow(2, self.margin, self.crop)

    def _moved(self, rows: Tensor, generator: torch.Generator | None) -> Tensor:
        """(tiles, crop * crop, 3). One gather crops, shifts, flips and turns."""
        symmetry = torch.randint(8, (len(rows),), generator=generator, device=rows.device)
        pixels = self.windows.index_select(0, symmetry)
        if self.jitter:
            shift = torch.randn(2, len(rows), 1, generator=generator, device=rows.device)
            down, right = shift.mul_(self.jitter).round_().clamp_(-self.margin, self.margin).long()
            pixels += right.add(down, alpha=self.side)
        return rows.reshape(-1, self.side**2, 3).gather(1, pixels[..., None].expand(-1, -1, 3))

    def _restained(self, rgb: Tensor, generator: torch.Generator | None) -> Tensor:
        """Scaling stains is linear in optical density, so it is one 3 x 3 matrix for each tile."""
        change = torch.randn(len(rgb), 2, 1, 1, generator=generator, device=rgb.device)
        # bf16 has too few digits for a change of 2%.
        with torch.autocast(rgb.device.type, enabled=False):
            log_light = rgb.add_(1).div_(256).log_()
            mixing = (change * self.stains).sum(1)
            log_light = torch.baddbmm(log_light, log_light, mixing, alpha=self.stain)
        return log_light.exp_().mul_(256).sub_(1).clamp_(0, 255)


def _stain_projections() -> Tensor:
    stains = torch.tensor([HAEMATOXYLIN, EOSIN], dtype=torch.float64)
    # The pseudo-inverse leaves alone whatever the two stains do not explain.
    unmixing: Tensor = torch.linalg.pinv(stains)
    return (unmixing.T[:, :, None] * stains[:, None, :]).to(torch.get_default_dtype())
