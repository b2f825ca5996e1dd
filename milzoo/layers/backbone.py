"""A timm model without its classifier."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import timm
from torch import Tensor, nn

from milzoo.errors import InputError, some


class Backbone(nn.Module):
    """A timm model without its classifier: normalised (tiles, RGB, side, side) -> (tiles, width).

    Attributes:
        side: The only tile size that the model takes, if it has one.
        mean, std: The normalisation that it was trained with, for values from 0 to 1.
    """

    def __init__(self, name: str, weights: Path | None, options: Mapping[str, Any]):
        super().__init__()
        # Some model cards ask for a layer of timm's, such as SwiGLUPacked.
        keywords: dict[str, Any] = {
            key: getattr(timm.layers, value, value) if isinstance(value, str) else value
            for key, value in options.items()
        }
        create: Any = timm.create_model  # each architecture has attributes of its own
        try:
            # The classifier goes afterwards: with num_classes=0, timm lets missing weights pass.
            self.model = create(name, pretrained=weights is None, **keywords)
            self.model.reset_classifier(0)
            if weights is not None:
                _load_weights(self.model, weights)
        except Exception as error:  # timm, torch and the hub each fail in their own ways
            source = f" from {weights}" if weights else ""
            cause = " ".join(str(error).split())[:300] or type(error).__name__
            raise InputError(f"Cannot load the encoder '{name}'{source}: {cause}") from error
        config = self.model.pretrained_cfg
        self.side: int | None = config["input_size"][-1] if config.get("fixed_input_size") else None
        self.mean: tuple[float, ...] = config["mean"]
        self.std: tuple[float, ...] = config["std"]

    def forward(self, images: Tensor) -> Tensor:
        output: Tensor = self.model(images)
        return output[:, 0] if output.ndim == 3 else output  # the class token, if not pooled


def _load_weights(model: Any, path: Path) -> None:
    state = timm.models.load_state_dict(str(path), weights_only=True)
    heads = model.pretrained_cfg.get("classifier") or ()
    prefixes = tuple(f"{head}." for head in ([heads] if isinstance(heads, str) else heads))
    state = {name: value for name, value in state.items() if not name.startswith(prefixes)}
    missing, unexpected = model.load_state_dict(state, strict=False)
    if missing or unexpected:
        raise ValueError(
            f"the file lacks {some(missing, 3) or 'nothing'}, and the model has no place for "
            f"{some(unexpected, 3) or 'nothing'}."
        )
