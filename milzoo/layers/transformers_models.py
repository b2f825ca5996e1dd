"""Loading a network in the format of transformers. No code that comes with a model is run."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from milzoo.errors import InputError, unknown
from milzoo.layers.recipe import Recipe
from milzoo.layers.timm_models import check_fit, read_weights


def locate(source: str) -> tuple[str, str | None]:
    """The folder or repository, and revision, of `local-dir:FOLDER` or `hf-hub:NAME@REVISION`."""
    scheme, _, place = source.partition(":")
    if scheme == "local-dir":
        return place, None
    repository, _, revision = place.partition("@")
    return repository, revision or None


def load(source: str, weights: Path | None, options: Mapping[str, Any]) -> Any:
    """`source` is a place as for `locate`, or with `weights` a `model_type` such as `dinov2`."""
    place, revision = locate(source)
    origin = {"revision": revision, "trust_remote_code": False}
    with _transformers() as transformers:
        if place:
            config = transformers.AutoConfig.from_pretrained(place, **origin)
        else:
            config = transformers.AutoConfig.for_model(source, **options)
        if wrong := [key for key in options if not hasattr(type(config)(), key)]:
            raise unknown("encoder option", wrong[0], config.to_dict())
        config.update(options)
        state = read_weights(weights) if weights else None
        if state and not place and "embeddings.position_embeddings" in state:
            patches = state["embeddings.position_embeddings"].shape[1] - 1
            config.image_size = math.isqrt(patches) * config.patch_size
        model, report = transformers.MODEL_MAPPING[type(config)].from_pretrained(
            None if weights else place,
            config=config,
            state_dict=state,
            revision=revision,
            output_loading_info=True,
        )
    if model.main_input_name != "pixel_values":
        raise ValueError(f"a {type(model).__name__} does not take images alone.")
    # A classifier's checkpoint has a head, and lacks the pooler that a class token makes needless.
    spare = ("classifier.", "pooler.") if _has_class_token(model) else ("classifier.",)
    missing, unexpected = (
        sorted(name for name in report[kind] if not name.startswith(spare))
        for kind in ("missing_keys", "unexpected_keys")
    )
    check_fit(missing, unexpected if weights else [])
    return model.to(torch.get_default_dtype())


def recipe_of(source: str) -> Recipe:
    """What the model's own image processor does to a square."""
    place, revision = locate(source)
    with _transformers() as transformers:
        processor = transformers.AutoImageProcessor.from_pretrained(
            place, revision=revision, trust_remote_code=False
        )
    stated = processor.to_dict()
    side = resize = stated["size"].get("shortest_edge") or stated["size"]["height"]
    if stated.get("do_center_crop"):
        side = stated["crop_size"]["height"]
    elif stated.get("crop_pct") and side < 384:  # ConvNeXt's rule, which ResNets share
        resize = int(side / stated["crop_pct"])
    normalisation = (*stated["image_mean"], *stated["image_std"])
    recipe = Recipe(normalisation, side, resize, Image.Resampling(stated["resample"]).name.lower())

    # Processors have many more keys than these, so the recipe is tried against the real one.
    tile = np.random.default_rng(0).integers(64, 192, (300, 300, 3), np.uint8)
    theirs = processor(Image.fromarray(tile), return_tensors="pt").pixel_values[0].permute(1, 2, 0)
    theirs = 255 * (theirs.numpy() * normalisation[3:] + normalisation[:3])
    ours = recipe.resized(tile)
    if ours.shape != theirs.shape or np.abs(ours - theirs).mean() > 1:
        raise ValueError("its image processor does more than resize, crop and normalise.")
    return recipe


def run(model: Any, images: Tensor) -> tuple[Tensor, int]:
    """The tokens, or the pooled vector of a network with no class token. Also the first patch."""
    output = model(pixel_values=images)
    if _has_class_token(model):
        return output.last_hidden_state, 1 + getattr(model.config, "num_register_tokens", 0)
    return output.pooler_output.flatten(1), 0


def _has_class_token(model: Any) -> bool:
    return hasattr(getattr(model, "embeddings", None), "cls_token")


@contextmanager
def _transformers() -> Iterator[Any]:
    """The library, kept from printing its own reports and progress bars over ours."""
    try:
        import transformers
    except ImportError as error:
        raise InputError('This encoder needs `pip install ".[transformers]"`.') from error
    logging = transformers.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
