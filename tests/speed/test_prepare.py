"""`prepare` against OpenSlide, a DataLoader and timm in fp32, on the same tiles and one thread."""

import shutil

import h5py
import numpy as np
import openslide
import pytest
import tifffile
import timm
import torch
from PIL import Image
from torchvision import transforms

from milzoo.slides.prepare import prepare_slides
from milzoo.slides.settings import Preparation

SETTINGS = Preparation(encoder="resnet18.a1_in1k", tile=224, magnification=10)

pytestmark = pytest.mark.usefixtures("one_thread")


@pytest.fixture(scope="module")
def prepared(real_data, tmp_path_factory):
    """A JPEG pyramid at 40x, whose 10x level is a real slide; its tiles; and their features."""
    folder = tmp_path_factory.mktemp("prepare")
    with openslide.OpenSlide(next(real_data("slides").rglob("tcga*.svs"))) as real:
        image = real.read_region((0, 0), 0, (4352, 3328)).convert("RGB")
    with tifffile.TiffWriter(folder / "slide.tif", bigtiff=True) as file:
        for scale in (1, 4, 16):
            size = [length * 4 // scale for length in image.size]
            file.write(
                np.asarray(image.resize(size, Image.Resampling.BOX)),
                tile=(256, 256),
                compression="jpeg",
                subfiletype=int(scale > 1),
                resolution=(4e4, 4e4),
                resolutionunit="CENTIMETER",
            )
    (outcome,) = prepare_slides([folder / "slide.tif"], folder / "features", SETTINGS)
    assert outcome.status == "done", outcome.cause
    with h5py.File(folder / "features/slide.h5") as file:
        return folder / "slide.tif", file["coords"][()].tolist(), torch.tensor(file["features"][()])


class Tiles(torch.utils.data.Dataset):
    def __init__(self, path, coords, config):
        self.slide, self.coords = openslide.OpenSlide(path), coords
        normalise = transforms.Normalize(config["mean"], config["std"])
        self.transform = transforms.Compose([transforms.ToTensor(), normalise])

    def __len__(self):
        return len(self.coords)

    def __getitem__(self, index):
        tile = self.slide.read_region(self.coords[index], 1, (224, 224))
        white = Image.new("RGBA", tile.size, "white")  # where a tile reaches beyond the slide
        return self.transform(Image.alpha_composite(white, tile).convert("RGB"))


@pytest.mark.benchmark(group="prepare")
def test_plain_loop(benchmark, prepared):
    """It is given the tiles, so only milzoo's time includes finding tissue and writing files."""
    path, coords, ours = prepared
    model = timm.create_model(SETTINGS.encoder, pretrained=True, num_classes=0).eval()

    @torch.no_grad()
    def embed():
        tiles = Tiles(path, coords, model.pretrained_cfg)
        return torch.cat(list(map(model, torch.utils.data.DataLoader(tiles, 32, num_workers=1))))

    cosine = torch.cosine_similarity(benchmark.pedantic(embed, rounds=3), ours).min().item()
    benchmark.extra_info |= {"tiles": len(coords), "least_cosine": cosine}
    assert cosine >= 0.999


@pytest.mark.benchmark(group="prepare")
def test_milzoo(benchmark, prepared, tmp_path):
    path, coords, _ = prepared
    (outcome,) = benchmark.pedantic(
        lambda: list(prepare_slides([path], tmp_path / "features", SETTINGS)),
        setup=lambda: shutil.rmtree(tmp_path / "features", ignore_errors=True),
        rounds=3,
    )
    benchmark.extra_info["tiles"] = outcome.tiles
    assert outcome.tiles == len(coords)
