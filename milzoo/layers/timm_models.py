"""Loading a network in timm's format."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import timm
import torch
from timm.layers.patch_embed import PatchEmbed
from torch import nn

from milzoo.errors import InputError, some
from milzoo.layers.recipe import Recipe

_MODULES = {"torch.nn": nn, "nn": nn, "timm.layers": timm.layers, "timm.layers.mlp": timm.layers}


def load(
    name: str, weights: Path | None, options: Mapping[str, Any], without: Sequence[str]
) -> Any:
    """The network with no classifier, and none of the layers in `without`."""
    # The classifier goes afterwards: with num_classes=0, timm lets missing weights pass.
    model = _create(name, weights is None, _with_activation(options))
    model.reset_classifier(0)
    for layer in without:
        setattr(model, layer, nn.Identity())
    if weights is not None:
        heads = model.pretrained_cfg.get("classifier") or ()
        removed = [*([heads] if isinstance(heads, str) else heads), *without]
        prefixes = tuple(f"{layer}." for layer in removed)
        state = {k: v for k, v in read_weights(weights).items() if not k.startswith(prefixes)}
        check_fit(*model.load_state_dict(state, strict=False))
    return model


def recipe_of(model: Any, options: Mapping[str, Any]) -> Recipe:
    """timm's configuration describes the published model, and ignores an `img_size` of ours."""
    config, patches = model.pretrained_cfg, getattr(model, "patch_embed", None)
    size = patches.img_size if isinstance(patches, PatchEmbed) else None
    size = size or options.get("img_size")
    side = size[-1] if isinstance(size, Sequence) else size
    return Recipe((*config["mean"], *config["std"]), side or _configured_side(model))


def read_weights(path: Path) -> dict[str, Any]:
    """From a file, or from a folder that was downloaded from the hub. No code in it is run."""
    if path.is_dir():
        files = [path / "model.safetensors", path / "pytorch_model.bin"]
        path = next(filter(Path.exists, files), files[0])
    if not path.exists():
        raise ValueError(f"there is no {path.name}.")
    return timm.models.load_state_dict(str(path), weights_only=True)


def check_fit(missing: Sequence[str], unexpected: Sequence[str]) -> None:
    if missing or unexpected:
        raise ValueError(
            f"the file lacks {some(missing, 3) or 'nothing'}, and the model has no place for "
            f"{some(unexpected, 3) or 'nothing'}."
        )


def changed_since_format_1(
    name: str, options: Mapping[str, Any], normalisation: Sequence[float] | None, tile: int
) -> str | None:
    """What a feature file of format 1 was made with, if these settings now mean something else."""
    try:
        with torch.device("meta"):
            then, now = (_create(name, False, o) for o in (options, _with_activation(options)))
    except Exception as error:
        raise InputError(f"Cannot load the encoder '{name}': {error}") from error
    recipe = recipe_of(now, options)
    if repr(then) != repr(now):
        return "GELU in place of SiLU"
    if (side := _configured_side(then) or tile) != (recipe.side or tile):
        return f"tiles of {side} pixels, where the encoder takes {recipe.side}"
    if normalisation and tuple(normalisation) != recipe.normalisation:
        return f"the normalisation {list(recipe.normalisation)}"
    return None


def _create(name: str, pretrained: bool, options: Mapping[str, Any]) -> Any:
    keywords = {key: _resolved(key, value) for key, value in options.items()}
    return timm.create_model(name, pretrained=pretrained, **keywords)


def _with_activation(options: Mapping[str, Any]) -> Mapping[str, Any]:
    """SwiGLU is defined with SiLU, but timm's blocks hand it GELU unless they are told."""
    if "SwiGLU" in str(options.get("mlp_layer")):
        return {"act_layer": "torch.nn.SiLU", **options}
    return options


def _resolved(key: str, value: Any) -> Any:
    """The layer that a model card names, such as `SwiGLUPacked` or `torch.nn.SiLU`."""
    if not isinstance(value, str):
        return value
    module, _, name = value.rpartition(".")
    if not module:  # timm knows some layers by a word of its own, such as `silu`
        return getattr(timm.layers, name, getattr(nn, name, name) if name[:1].isupper() else name)
    if layer := getattr(_MODULES.get(module), name, None):
        return layer
    if key.endswith(("_layer", "_fn")):
        raise InputError(
            f"The encoder option {key}={value} is no layer of torch.nn or timm.layers."
        )
    return value


def _configured_side(model: Any) -> int | None:
    config = model.pretrained_cfg
    return config["input_size"][-1] if config.get("fixed_input_size") else None
