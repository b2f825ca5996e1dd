import numpy as np
import pytest

from milzoo.errors import InputError
from milzoo.slides import tissue
from milzoo.slides.image import SlideImage
from milzoo.slides.settings import Preparation
from milzoo.slides.tiling import find_tiles, tile_slide
from tests.slides import CELL, STROMA, glass, paint, write_slide


def tiles(path, **settings):
    with SlideImage(path) as image:
        return find_tiles(image, Preparation(**settings))


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("scale", [1, 2, 4, 8, 16])
def test_a_square_holds_the_pixels_at_its_place_at_every_scale(tmp_path, scale, padded):
    plan = np.random.default_rng(0).integers(256, size=(22, 38, 3), dtype=np.uint8)
    with SlideImage(write_slide(tmp_path / "a.tif", plan, padded=padded)) as image:
        assert image.scales == [1, 4, 16]
        square = image.square(27 * CELL, 9 * CELL, 8 * CELL, 8 * CELL // scale)
    middle = CELL // scale
    found = square[middle // 2 :: middle, middle // 2 :: middle].astype(int)
    # Positions are whole numbers, which blurs the two-pixel cells. A wrong cell is off by 85.
    assert np.abs(found - plan[9:17, 27:35]).mean() < (20 if scale == 16 else 1)


def test_what_lies_beyond_the_slide_is_white(tmp_path):
    path = write_slide(tmp_path / "a.tif", paint(glass(256, 256), (0, 0, 256, 256), STROMA))
    with SlideImage(path) as image:
        square = image.square(128, 0, 256, 256)
    assert (square[:, :128] == STROMA).all()
    assert (square[:, 128:] == 255).all()


def test_an_overview_is_the_same_with_and_without_a_pyramid(tmp_path):
    plan = paint(glass(4608, 2304), (1920, 320, 4480, 2176), STROMA)
    for scales in [(1,), (1, 4, 16)]:
        with SlideImage(write_slide(tmp_path / "a.tif", plan, scales=scales)) as image:
            assert np.array_equal(image.overview(CELL), plan)


@pytest.mark.parametrize(("mpp", "side"), [(0.226, 256), (0.243, 256), (0.503, 128), (1 / 3, 192)])
def test_a_tile_spans_the_same_tissue_on_every_scanner(tmp_path, mpp, side):
    plan = paint(glass(2304, 1536), (768, 0, 1536, 768), STROMA)
    tiling = tiles(write_slide(tmp_path / "a.tif", plan, mpp), tile=64)
    wanted = [[x, y] for y in range(0, 768, side) for x in range(768, 1536, side)]
    assert (tiling.side, tiling.coords.tolist()) == (side, wanted)


def test_overlap_shortens_the_step(tmp_path):
    plan = paint(glass(512, 256), (0, 0, 512, 256), STROMA)
    tiling = tiles(write_slide(tmp_path / "a.tif", plan), tile=128, overlap=32)
    assert tiling.coords.tolist() == [[0, 0], [192, 0], [384, 0]]


NOT_TISSUE = {
    "black padding": (0, 0, 0),
    "white padding": (255, 255, 255),
    "shadow": (150, 148, 155),
    "black pen": (45, 40, 58),
    "green pen": (40, 140, 100),
    "pale green pen": (170, 215, 190),
    "blue pen": (30, 60, 170),
    "pale blue pen": (140, 175, 235),
    "red pen": (215, 45, 55),
}
TISSUE = {
    "pale eosin": (240, 205, 225),
    "strong eosin": (230, 90, 135),
    "lymphocytes": (80, 45, 125),
    "DAB": (150, 110, 80),
    "counterstain": (175, 180, 210),
}


@pytest.mark.parametrize("tint", [(1, 1, 1), (0.94, 0.87, 0.95)])
def test_tissue_is_told_from_glass_padding_and_pen(tmp_path, tint):
    colours = [*TISSUE.values(), *NOT_TISSUE.values()]
    plan = glass(512 * len(colours), 1024)
    for number, colour in enumerate(colours):
        paint(plan, (512 * number, 0, 512 * number + 256, 256), colour)
    path = write_slide(tmp_path / "a.tif", (plan * tint).astype(np.uint8))
    assert tiles(path, tile=128).coords.tolist() == [[512 * n, 0] for n in range(len(TISSUE))]


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        (None, "states no resolution"),
        (0.025, "0.025 microns"),
        (2.5, "2.5 microns per pixel, which is too coarse"),
        (352.8, "352"),
    ],
)
def test_a_resolution_that_is_missing_or_impossible_is_never_guessed(tmp_path, stated, message):
    path = write_slide(tmp_path / "a.tif", glass(256, 256), stated)
    with pytest.raises(InputError, match=message):
        tiles(path)
    assert tiles(path, mpp=0.25, tile=64).side == 256


def test_only_the_table_overrules_a_slide(tmp_path):
    path = write_slide(tmp_path / "a.1.tif", glass(256, 256), 0.5)
    (tmp_path / "mpp.csv").write_text("slide_id,mpp\na.1.tif,0.25\nb,1\n")
    assert tiles(path, tile=64, mpp=1).side == 128
    assert tiles(path, tile=64, mpp=1, mpp_table=tmp_path / "mpp.csv").side == 256


def test_the_objective_stands_in_for_a_missing_resolution(tmp_path):
    stated = "Aperio Image Library\n256x256|AppMag = 40.0"
    path = write_slide(tmp_path / "a.svs", glass(256, 256), None, description=stated)
    assert tiles(path, tile=64).side == 256


def test_a_slide_is_not_enlarged(tmp_path):
    with pytest.raises(InputError, match="too coarse: it was scanned at 20x, so it has no 40x"):
        tiles(write_slide(tmp_path / "a.tif", glass(256, 256)), magnification=40)


@pytest.mark.parametrize("width", [256, 768])
def test_the_error_for_a_faded_slide_names_a_setting_that_finds_it(tmp_path, width):
    plan = paint(glass(1024, 256), (0, 0, width, 256), (232, 220, 230))
    path = write_slide(tmp_path / "a.tif", plan)
    with SlideImage(path) as image, pytest.raises(InputError, match="try --min-colour 7"):
        tile_slide(image, tmp_path, Preparation(tile=128))
    found = tiles(path, tile=128, min_colour=7).coords.tolist()
    assert found == [[x, 0] for x in range(0, width, 256)]


def test_bands_leave_no_seam_in_the_tissue(monkeypatch):
    colours = np.array([STROMA, (243, 242, 244), NOT_TISSUE["green pen"]], np.uint8)
    cells = np.random.default_rng(0).choice(3, (70, 200), p=[0.1, 0.8, 0.1])
    pixels = colours[cells.repeat(3, 0).repeat(3, 1)]
    whole = tissue.find_tissue(pixels, 14)
    monkeypatch.setattr(tissue, "_BAND", 7)
    assert np.array_equal(tissue.find_tissue(pixels, 14), whole)


def test_real_slides(real_data):
    skin, tumour = sorted(real_data("slides").rglob("*.svs"))
    kept = tiles(skin, tile=112).coords.tolist()
    assert [1120, 1344] in kept  # epidermis
    assert [1792, 448] not in kept
    assert [0, 2240] not in kept
    with pytest.raises(InputError, match="states no resolution"):
        tiles(tumour)
    kept = tiles(tumour, tile=112, mpp=0.5).coords.tolist()
    assert [2016, 1792] in kept
    assert [448, 448] not in kept  # grey glass, beside white padding
