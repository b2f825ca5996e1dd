"""Each preset against its model card's recipe, which is written out again here."""

import json
import sys
from dataclasses import dataclass

import h5py
import numpy as np
import openslide
import pytest
import tifffile
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from timm.layers import SwiGLUPacked
from torchvision import transforms as T

from milzoo.embedders import create_embedder
from milzoo.errors import InputError
from milzoo.layers import timm_models
from milzoo.layers.backbone import Backbone
from milzoo.layers.recipe import PRESETS
from milzoo.slides.prepare import prepare_slides
from milzoo.slides.provenance import Provenance
from milzoo.slides.settings import Preparation

IMAGENET = T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
OPTIMUS = T.Normalize((0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517))
HALF = T.Normalize((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))
BICUBIC = T.InterpolationMode.BICUBIC
SWIGLU = {"mlp_layer": SwiGLUPacked, "act_layer": torch.nn.SiLU}


@dataclass
class Card:
    architecture: str
    keywords: dict
    resize: list
    normalise: T.Normalize
    tile: int = 224
    first_patch: int | None = None

    def build(self, **smaller):
        if self.architecture != "dinov2":
            return timm.create_model(self.architecture, num_classes=0, **self.keywords | smaller)
        transformers = pytest.importorskip("transformers")
        return transformers.Dinov2Model(transformers.Dinov2Config(**self.keywords | smaller))

    @torch.no_grad()
    def features(self, model, tiles):
        transform = T.Compose([*self.resize, T.ToTensor(), self.normalise])
        output = model.eval()(torch.stack(list(map(transform, tiles))))
        if self.architecture == "resnet50":
            return output[0].mean((2, 3))
        output = getattr(output, "last_hidden_state", output)
        if self.first_patch:
            return torch.cat([output[:, 0], output[:, self.first_patch :].mean(1)], -1)
        return output[:, 0] if output.ndim == 3 else output


VIT = {"img_size": 224, "init_values": 1e-5}
UNI2 = VIT | SWIGLU | {"patch_size": 14, "depth": 24, "num_heads": 24, "embed_dim": 1536}
UNI2 |= {"mlp_ratio": 2.66667 * 2, "no_embed_class": True, "reg_tokens": 8}
VIRCHOW = VIT | SWIGLU | {"mlp_ratio": 5.3375, "global_pool": ""}
GIGAPATH = VIT | {"patch_size": 16, "embed_dim": 1536, "depth": 40, "num_heads": 24}
PHIKON = {"hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16, "patch_size": 16}
MIDNIGHT = {"hidden_size": 1536, "num_hidden_layers": 40, "num_attention_heads": 24}
MIDNIGHT |= {"patch_size": 14, "use_swiglu_ffn": True, "image_size": 518}
PLAIN, CUBIC = [T.Resize(224)], [T.Resize(224, BICUBIC)]
CARDS = {
    "uni": Card("vit_large_patch16_224", VIT, PLAIN, IMAGENET, 256),
    "uni2-h": Card("vit_giant_patch14_224", UNI2, PLAIN, IMAGENET, 256),
    "virchow": Card("vit_huge_patch14_224", VIRCHOW, CUBIC, IMAGENET, first_patch=1),
    "virchow2": Card(
        "vit_huge_patch14_224", VIRCHOW | {"reg_tokens": 4}, CUBIC, IMAGENET, first_patch=5
    ),
    "h-optimus-0": Card("vit_giant_patch14_reg4_dinov2", VIT, PLAIN, OPTIMUS),
    "h-optimus-1": Card("vit_giant_patch14_reg4_dinov2", VIT, PLAIN, OPTIMUS),
    "prov-gigapath": Card(
        "vit_giant_patch14_dinov2",
        GIGAPATH | {"mlp_ratio": 5.33334},
        [T.Resize(256, BICUBIC), T.CenterCrop(224)],
        IMAGENET,
        256,
    ),
    "phikon-v2": Card("dinov2", PHIKON, PLAIN, IMAGENET),
    "midnight": Card("dinov2", MIDNIGHT, PLAIN, HALF, first_patch=1),
    "resnet50": Card("resnet50", {"features_only": True, "out_indices": [3]}, PLAIN, IMAGENET, 256),
}
SMALLER = {
    "dinov2": {"hidden_size": 96, "num_hidden_layers": 1},
    "resnet50": {"layers": [1, 1, 1, 1]},
}


def stand_in(name, folder):
    """The card's network, small and with random weights; its file; and what makes it small."""
    card = CARDS[name]
    smaller = SMALLER.get(card.architecture, {"embed_dim": 96, "depth": 1})
    torch.manual_seed(0)
    model = card.build(**smaller)
    for key, value in model.state_dict().items():
        # As they start, a block adds next to nothing, and a wrong activation would not show.
        if key.endswith(("gamma", "lambda1", "bn3.weight", "cls_token", "reg_token")):
            value.uniform_(0.5, 1.5)
        elif "mlp" in key:
            value.normal_(0, 0.1)
    if card.architecture == "dinov2":
        model.save_pretrained(folder)
    else:
        save_file(model.state_dict(), folder / "model.safetensors")
    return model, folder / "model.safetensors", smaller


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    """At 20x, with detail in every pixel, so that the way of resizing shows."""
    pixels = np.random.default_rng(0).normal((200, 110, 180), 25, (256, 448, 3))
    path = tmp_path_factory.mktemp("presets") / "a.tif"
    resolution = {"resolution": (2e4, 2e4), "resolutionunit": "CENTIMETER"}
    tifffile.imwrite(path, pixels.clip(0, 255).astype(np.uint8), tile=(64, 64), **resolution)
    return path


def prepared(slide, to, **given):
    """The features, and the same tiles through OpenSlide."""
    settings = Preparation(precision="fp32", **given)
    (outcome,) = prepare_slides([slide], to / "features", settings)
    assert outcome.status == "done", outcome.cause
    with h5py.File(next(to.glob("features/*.h5"))) as file, openslide.OpenSlide(slide) as image:
        size = (settings.tile,) * 2
        tiles = [image.read_region(xy, 0, size) for xy in file["coords"][()].tolist()]
        tiles = [Image.alpha_composite(Image.new("RGBA", size, "white"), t) for t in tiles]
        return torch.tensor(file["features"][()]), [tile.convert("RGB") for tile in tiles]


def error(ours, theirs):
    assert ours.shape == theirs.shape
    return ((ours - theirs).norm(dim=1) / theirs.norm(dim=1)).max()


def test_every_preset_has_a_card_here():
    assert set(PRESETS) == {*CARDS, "resnet50-clam"}


@pytest.mark.parametrize("name", CARDS)
def test_a_preset_gives_the_features_of_its_card(tmp_path, slide, name):
    card, (model, weights, smaller) = CARDS[name], stand_in(name, tmp_path)
    given = {"encoder": name, "weights": weights, "encoder_options": smaller}
    ours, tiles = prepared(slide, tmp_path, **given)
    assert tiles[0].size == (card.tile, card.tile)
    assert error(ours, card.features(model, tiles)) < 1e-5
    made = Provenance.read(tmp_path / "features/a.h5")
    assert made.settings["magnification"] == 20
    assert made.encoder["normalisation"] == [*card.normalise.mean, *card.normalise.std]

    ours, larger = prepared(slide, tmp_path / "larger", tile=512, **given)
    assert error(ours, card.features(model, larger)) < 1e-5

    options = ",".join(f"{key}={value}" for key, value in smaller.items())
    name = "resnet50-clam" if name == "resnet50" else name
    spec = f"timm:name={name},weights={weights},options=[{options}]"
    embedder = create_embedder(spec, 3 * card.tile**2, [], 0).eval()
    embedder.fit_scale(torch.zeros(3), torch.ones(3))
    features = embedder(torch.tensor(np.stack(tiles)).flatten(1))
    # Pillow rounds a resized tile to bytes, and the embedder does not.
    assert error(features, card.features(model, tiles)) < 5e-3
    features.square().sum().backward()
    assert next(embedder.backbone.parameters()).grad.any()


@pytest.mark.parametrize("name", [name for name in CARDS if name != "resnet50"])
def test_a_preset_has_the_size_of_its_card(name):
    preset, card = PRESETS[name], CARDS[name]
    if card.architecture == "dinov2":
        assert preset.options == {k: v for k, v in card.keywords.items() if k != "image_size"}
        return
    with torch.device("meta"):
        ours = timm_models._create(preset.architecture, False, preset.options)
        ours.reset_classifier(0)
        theirs = card.build()
    assert repr(ours) == repr(theirs)
    assert ours.blocks[0].attn.num_heads == theirs.blocks[0].attn.num_heads


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves `tmp_path` as Virchow2's repository, and refuses all others."""

    def download(repo_id, filename, **_):
        if repo_id != "paige-ai/Virchow2":
            raise OSError("401 Client Error")
        return str(tmp_path / filename)

    monkeypatch.setattr("timm.models._hub.hf_hub_download", download)
    monkeypatch.setattr("milzoo.layers.backbone.hf_hub_download", download)
    keywords = VIT | {"mlp_ratio": 5.3375, "global_pool": "", "reg_tokens": 4, "num_classes": 0}
    config = {"mean": IMAGENET.mean, "std": IMAGENET.std, "num_classes": 0, "classifier": "head"}
    stated = {
        "architecture": "vit_huge_patch14_224",
        "model_args": keywords | {"dynamic_img_size": True, "embed_dim": 96, "depth": 1},
        "pretrained_cfg": config | {"input_size": [3, 224, 224], "fixed_input_size": False},
    }
    (tmp_path / "config.json").write_text(json.dumps(stated))
    return stand_in("virchow2", tmp_path)[0]


def test_a_preset_from_the_hub(tmp_path, slide, hub):
    ours, tiles = prepared(slide, tmp_path, encoder="virchow2")
    assert error(ours, CARDS["virchow2"].features(hub, tiles)) < 1e-5
    with pytest.raises(
        InputError, match=r"Ask for access at https://huggingface.co/MahmoodLab/UNI "
    ):
        Backbone("uni", None, {})


@pytest.mark.parametrize(
    "options",
    [
        {"mlp_layer": "SwiGLUPacked"},
        {"mlp_layer": "SwiGLUPacked", "act_layer": "SiLU"},
        {"mlp_layer": "timm.layers.SwiGLUPacked", "act_layer": "torch.nn.SiLU"},
    ],
)
def test_a_cards_options_build_its_network_however_they_are_spelt(hub, options):
    backbone = Backbone("hf-hub:paige-ai/Virchow2", None, options).eval()
    images = torch.randn(2, 3, 224, 224)
    assert backbone.recipe.side == 224
    torch.testing.assert_close(backbone(images), hub.eval()(images)[:, 0])


def test_an_unknown_layer_or_encoder_is_named():
    with pytest.raises(InputError, match=r"act_layer=torch\.nn\.Silu is no layer"):
        Backbone("test_vit", None, {"act_layer": "torch.nn.Silu"})
    with pytest.raises(InputError, match="Did you mean 'uni2-h'"):
        Backbone("uni2h", None, {})


def test_foreign_weights_need_their_normalisation_and_get_their_size(tmp_path, slide):
    card, (model, weights, smaller) = CARDS["h-optimus-0"], stand_in("h-optimus-0", tmp_path)
    given = {"encoder": card.architecture, "weights": weights.parent, "magnification": 20}
    given["encoder_options"] = smaller | {"img_size": 224}
    with pytest.raises(InputError, match="give --normalisation"):
        prepared(slide, tmp_path, **given)
    stated = "0.707223,0.578729,0.703617,0.211883,0.230117,0.177517"
    ours, tiles = prepared(slide, tmp_path, normalisation=stated, **given)
    assert error(ours, card.features(model, tiles)) < 1e-5
    for wrong in ("imagnet", "0.5,0.5,0.5", "124,116,104,58,57,57", [0.5] * 3 + [0] * 3):
        with pytest.raises(ValueError, match="normalisation"):
            Preparation(normalisation=wrong)


@pytest.mark.parametrize("name", ["uni", "phikon-v2"])
def test_the_embedder_works_in_float64(tmp_path, name):
    _, weights, smaller = stand_in(name, tmp_path)
    options = ",".join(f"{key}={value}" for key, value in smaller.items())
    torch.set_default_dtype(torch.float64)
    try:
        spec = f"timm:name={name},weights={weights},options=[{options}]"
        features = create_embedder(spec, 3 * 32**2, [8], 0)(255 * torch.rand(3, 3 * 32**2))
    finally:
        torch.set_default_dtype(torch.float32)
    assert (features.shape, features.dtype) == ((3, 8), torch.float64)


def test_the_embedders_resnet50_is_the_whole_network(tmp_path):
    weights = tmp_path / "whole.safetensors"
    save_file(timm.create_model("resnet50", layers=[1] * 4).state_dict(), weights)
    spec = f"timm:name=resnet50,weights={weights},options=[layers=[1,1,1,1]]"
    assert create_embedder(spec, 3 * 32**2, [], 0).out_features == 2048


def test_weights_in_the_format_of_transformers_must_fit(tmp_path, monkeypatch):
    _, weights, smaller = stand_in("phikon-v2", tmp_path)
    with pytest.raises(InputError, match=r"lacks encoder\.layer\.1"):
        Backbone("phikon-v2", weights, smaller | {"num_hidden_layers": 2})
    with pytest.raises(InputError, match="Unknown encoder option 'depth'"):
        Backbone("phikon-v2", weights, {"depth": 1})
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"pip install \".\[transformers\]\""):
        Backbone("phikon-v2", weights, smaller)


def test_dinov2_equals_the_output_of_transformers_on_real_tiles(tmp_path, real_data):
    transformers = pytest.importorskip("transformers")
    name = "facebook/dinov2-small"
    try:
        processor = transformers.AutoImageProcessor.from_pretrained(name)
        model = transformers.AutoModel.from_pretrained(name)
    except OSError:
        pytest.skip("the model hub cannot be reached")
    skin = next(real_data("slides").rglob("cmu*.svs"))
    given = {"encoder": f"hf-hub:{name}", "magnification": 20, "tile": 448, "min_tissue": 0.9}
    ours, tiles = prepared(skin, tmp_path, **given)
    with torch.no_grad():
        theirs = model(**processor(tiles, return_tensors="pt")).pooler_output
    assert error(ours, theirs) < 2e-3  # its processor may resize with torch, which rounds otherwise
