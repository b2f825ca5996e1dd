"""A pretrained image network without its classifier, from timm or transformers."""

import json
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import GatedRepoError
from torch import Tensor, nn

from milzoo.errors import InputError, unknown
from milzoo.layers import timm_models, transformers_models
from milzoo.layers.recipe import PRESETS, Recipe


class Backbone(nn.Module):
    """Normalised (tiles, RGB, side, side) -> (tiles, width).

    Args:
        name: A preset, a timm name, `hf-hub:OWNER/NAME` or `local-dir:FOLDER`.
        weights: A file to use in place of the published weights.
        options: Keywords for the network. They overrule a preset's.

    Attributes:
        description: What was built, for the record.
    """

    recipe: Recipe

    def __init__(self, name: str, weights: Path | None, options: Mapping[str, Any]):
        super().__init__()
        preset, source = PRESETS.get(name), name
        if preset:
            source = preset.architecture if weights else preset.source
            options = {**preset.options, **options}
        elif ":" not in name and not timm.is_model(name):
            raise unknown("encoder", name, [*PRESETS, "any timm name", "hf-hub:OWNER/NAME"])
        try:
            self.library = preset.library if preset else _library_of(source)
            if self.library == "timm":
                self.model = timm_models.load(
                    source, weights, options, preset.without if preset else ()
                )
                self.recipe = timm_models.recipe_of(self.model, options)
                if preset:
                    self.recipe = preset.recipe(self.recipe.side)
            else:
                self.model = transformers_models.load(source, weights, options)
                self.recipe = preset.recipe() if preset else transformers_models.recipe_of(source)
        except InputError:
            raise
        except Exception as error:  # timm, transformers, torch and the hub each have their own
            origin = f" from {weights}" if weights else ""
            cause = " ".join(str(error).split())[:300] or type(error).__name__
            if isinstance(error, GatedRepoError) or (preset and preset.gated and not weights):
                page = f"https://huggingface.co/{transformers_models.locate(source)[0]}"
                cause = (
                    f"it is gated. Ask for access at {page} and run `hf auth login`, or give its "
                    f"weights as a file. The download said: {cause}"
                )
            raise InputError(f"Cannot load the encoder '{name}'{origin}: {cause}") from error
        self.description = {
            "source": name.partition(":")[0] if name.startswith("local-dir:") else source,
            "options": dict(options),
            "without": list(preset.without if preset else ()),
            "library": f"{self.library} {version(self.library)}",
        }

    def forward(self, images: Tensor) -> Tensor:
        output: Tensor
        if self.library == "timm":
            output, special = self.model(images), getattr(self.model, "num_prefix_tokens", 1)
        else:
            output, special = transformers_models.run(self.model, images)
        if output.ndim == 2:
            return output
        if self.recipe.tokens == "class+mean":  # register tokens are no patches
            return torch.cat([output[:, 0], output[:, special:].mean(1)], dim=1)
        return output[:, 0]


def _library_of(source: str) -> str:
    """The two libraries name the architecture under different keys of a model's config.json."""
    if source.startswith("local-dir:"):
        config = Path(source.removeprefix("local-dir:"), "config.json")
    elif source.startswith(("hf-hub:", "hf_hub:")):
        repository, revision = transformers_models.locate(source)
        config = Path(hf_hub_download(repository, "config.json", revision=revision))
    else:
        return "timm"
    stated = json.loads(config.read_bytes())
    return "transformers" if "model_type" in stated and "architecture" not in stated else "timm"
