"""How an encoder wants its tiles, and the presets that settle this for well-known encoders."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

NORMALISATIONS = {
    "imagenet": (0.485, 0.456, 0.406, 0.229, 0.224, 0.225),
    "half": (0.5, 0.5, 0.5, 0.5, 0.5, 0.5),
}
"""The means of red, green and blue, and then their standard deviations."""


@dataclass(frozen=True)
class Recipe:
    """The steps around a network that its model card prescribes.

    Attributes:
        normalisation: Three means and three standard deviations, for values from 0 to 1.
        side: The pixels that the network takes. `None` if any number will do.
        resize: A tile is resized to this, and its central `side` is kept. With `None` there is no
            such rule, and the tile is read from the slide at `side`.
        tokens: `class+mean` joins the class token with the mean of the patch tokens.
    """

    normalisation: tuple[float, ...]
    side: int | None
    resize: int | None = None
    interpolation: str = "bicubic"
    tokens: str = "class"

    @property
    def kept(self) -> slice:
        """The rows, and the columns, that are kept of a resized tile."""
        assert self.resize
        assert self.side
        margin = (self.resize - self.side) // 2
        return slice(margin, margin + self.side)

    def resized(self, tile: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """A square (rows, columns, RGB) tile, resized with Pillow as the cards do, and cropped."""
        from PIL import Image

        if self.resize is None:
            return tile
        if len(tile) != self.resize:
            method = Image.Resampling[self.interpolation.upper()]
            tile = np.asarray(Image.fromarray(tile).resize((self.resize, self.resize), method))
        return tile[self.kept, self.kept]


@dataclass(frozen=True)
class Preset:
    """An entry of presets.toml. The keys that are not listed here are those of `Recipe`.

    Attributes:
        source: Where the published weights are.
        gated: Whether their owner must grant access.
        architecture, options: The network, for weights from a file: a timm name and its keywords,
            or a `model_type` of transformers and its configuration.
        without: Layers that are cut off.
        tile, magnification: The defaults of `prepare`.
    """

    source: str
    architecture: str
    normalisation: str | Sequence[float]
    library: Literal["timm", "transformers"] = "timm"
    gated: bool = False
    options: dict[str, Any] = field(default_factory=dict)
    without: Sequence[str] = ()
    side: int = 224
    resize: int = 224
    interpolation: str = "bilinear"
    tokens: str = "class"
    tile: int = 224
    magnification: float = 20.0

    def recipe(self, side: int | None = None) -> Recipe:
        """With another `side`, the same share of a tile is kept."""
        stated, side = self.normalisation, side or self.side
        numbers = NORMALISATIONS[stated] if isinstance(stated, str) else tuple(stated)
        resize = side * self.resize // self.side
        return Recipe(numbers, side, resize, self.interpolation, self.tokens)


_TABLE = tomllib.loads(Path(__file__).with_name("presets.toml").read_text("utf-8"))
PRESETS = {name: Preset(**entry) for name, entry in _TABLE.items()}

CLAM_RESNET50, FULL_RESNET50 = "resnet50-clam", "resnet50.a1_in1k"
"""`resnet50` is both a preset and a timm name. These names each mean only one of the two."""

PRESETS[CLAM_RESNET50] = PRESETS["resnet50"]
