"""A convolution along a sequence, with one filter for each feature."""

from torch import Tensor
from torch.nn import functional as F

from milzoo.layers.precision import without_autocast


def depthwise(x: Tensor, filters: Tensor, bias: Tensor | None = None, padding: int = 0) -> Tensor:
    """Slide `filters`, (width, taps), along `x`, (batch, length, width)."""
    # As an image with its channels last, x needs no copy. In bf16 a CPU is far slower at this.
    image = x.to(filters.dtype)[:, None].permute(0, 3, 1, 2)
    with without_autocast(x):
        out = F.conv2d(image, filters[:, None, None], bias, padding=(0, padding), groups=x.shape[2])
    return out.permute(0, 2, 3, 1).squeeze(1)
