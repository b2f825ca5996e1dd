"""Pixels from every kind of file, against OpenSlide or against what was written."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import openslide
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from bench.cli import main
from milzoo.errors import InputError
from milzoo.slides.formats import search_slides
from milzoo.slides.image import SlideImage
from milzoo.slides.prepare import prepare_slides
from milzoo.slides.regions import RegionReader, shrink
from tests.slides import ENCODER, STROMA, glass, paint, write_dicom, write_slide

PIXELS = np.random.default_rng(0).normal(STROMA, 12, (256, 384, 3)).clip(0, 255).astype(np.uint8)
CORNERS = np.array([[x, y] for y in range(0, 256, 100) for x in range(0, 384, 100)])
AT_20X = {"resolution": (2e4, 2e4), "resolutionunit": "CENTIMETER", "metadata": None}


def squares(image, corners=CORNERS, side=112, pixels=112):
    return np.stack(list(map(image.squares(corners, side, pixels), range(len(corners)))))


def written(side=112):
    padded = np.pad(PIXELS, [(0, side), (0, side), (0, 0)], constant_values=255)
    return np.stack([padded[y : y + side, x : x + side] for x, y in CORNERS])


def through_openslide(path, corners=CORNERS, side=112):
    white = Image.new("RGBA", (side, side), "white")
    with openslide.OpenSlide(path) as slide:
        tiles = [slide.read_region(xy, 0, (side, side)) for xy in corners.tolist()]
    return np.stack([Image.alpha_composite(white, tile).convert("RGB") for tile in tiles])


def without_openslide(image):
    image._slide.read_region = None
    return image


@given(st.lists(st.tuples(*[st.integers(-9, 45)] * 2, *[st.integers(1, 30)] * 2), max_size=12))
def test_each_stored_tile_is_decoded_once_and_then_dropped(places):
    boxes = np.array([(x, y, x + w, y + h) for x, y, w, h in places], np.int64).reshape(-1, 4)
    decoded = Counter()

    def decode(column, row):
        decoded[column, row] += 1
        return PIXELS[8 * row : 8 * row + 8, 16 * column : 16 * column + 16]

    reader = RegionReader(boxes, (37, 29), (16, 8), decode)
    with ThreadPoolExecutor(3) as pool:
        regions = list(pool.map(reader, range(len(boxes))))
    padded = np.pad(PIXELS[:29, :37], [(9, 50), (9, 50), (0, 0)], constant_values=255)
    for region, (left, top, right, bottom) in zip(regions, boxes + 9, strict=True):
        assert np.array_equal(region, padded[top:bottom, left:right])
    assert set(decoded.values()) <= {1}
    assert not reader._kept


@pytest.mark.parametrize("factor", [1, 2, 4])
def test_shrinking_gives_the_mean_of_each_block(factor):
    blocks = PIXELS.reshape(256 // factor, factor, 384 // factor, factor, 3)
    expected = np.floor(blocks.mean((1, 3)) + 0.5)
    assert np.array_equal(shrink(PIXELS, (384 // factor, 256 // factor)), expected)


PHILIPS = (
    '<DataObject ObjectType="DPUfsImport"><Attribute Name="PIM_DP_SCANNED_IMAGES"><Array>'
    '<DataObject ObjectType="DPScannedImage"><Attribute Name="PIM_DP_IMAGE_TYPE">WSI</Attribute>'
    '<Attribute Name="PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE"><Array>'
    '<DataObject ObjectType="PixelDataRepresentation"><Attribute Name="DICOM_PIXEL_SPACING">'
    '"0.0005" "0.0005"</Attribute></DataObject></Array></Attribute></DataObject></Array>'
    "</Attribute></DataObject>"
)
RGB_JPEG = {"compressionargs": {"outcolorspace": "rgb"}, "subsampling": (1, 1)}


@pytest.mark.parametrize(
    "how",
    [
        {"compression": "jpeg"},
        {"compression": "jpeg", **RGB_JPEG, "description": "Aperio Image Library\n|MPP = 0.5"},
        {"compression": "jpeg", "software": "Philips DP v1.0", "description": PHILIPS},
        {"compression": "lzw", "predictor": True},
        {},
    ],
    ids=["jpeg", "aperio", "philips", "lzw", "raw"],
)
def test_tiles_that_are_decoded_directly_are_those_of_openslide(tmp_path, how):
    tifffile.imwrite(path := tmp_path / "a.tif", PIXELS, tile=(64, 80), **AT_20X, **how)
    with SlideImage(path, in_bulk=True) as image:
        ours = squares(without_openslide(image))
    assert np.abs(ours.astype(int) - through_openslide(path)).max() <= 1


def test_real_slides_agree_with_openslide(real_data):
    corners = np.array([[x, y] for y in (900, 1124, 2900) for x in (700, 924, 2100)])
    for path in real_data("slides").rglob("*.svs"):
        with SlideImage(path, in_bulk=True) as image:
            ours = squares(image, corners, 224, 224)
        assert np.abs(ours.astype(int) - through_openslide(path, corners, 224)).max() <= 1


@pytest.mark.parametrize("padded", [False, True])
def test_every_level_is_read_at_its_exact_place(tmp_path, padded):
    plan = np.random.default_rng(0).integers(256, size=(22, 38, 3), dtype=np.uint8)
    with SlideImage(write_slide(tmp_path / "a.tif", plan, padded=padded), in_bulk=True) as image:
        for pixels in (256, 128, 64, 16):
            square = without_openslide(image).square(27 * 32, 9 * 32, 256, pixels)
            assert np.array_equal(square[:: pixels // 8, :: pixels // 8], plan[9:17, 27:35])


def test_a_tile_that_the_file_leaves_out_is_white(tmp_path):
    tiles = iter([PIXELS[:64, :64], None])
    tifffile.imwrite(tmp_path / "a.tif", tiles, shape=(64, 128, 3), dtype="u1", tile=(64, 64))
    with SlideImage(tmp_path / "a.tif", in_bulk=True) as image:
        assert (image.square(64, 0, 64, 64) == 255).all()


@pytest.mark.parametrize("ome", [False, True])
def test_a_truncated_jpeg_tile_is_not_read_as_grey(tmp_path, ome):
    whole = imagecodecs.jpeg8_encode(PIXELS[:128, :128].copy())
    tiles, layout = iter([whole, whole[:-999]]), {"shape": (128, 256, 3), "tile": (128, 128)}
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, tiles, dtype="u1", compression="jpeg", ome=ome, **layout)
    with SlideImage(path, in_bulk=True) as image, pytest.raises(InputError, match="is damaged"):
        squares(image)


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"rowsperstrip": 24, "compression": "lzw"},
        {"tile": (64, 64), "compression": "jpegxl", "compressionargs": {"lossless": True}},
        {"planarconfig": "separate", "rowsperstrip": 100},
    ],
    ids=["one strip", "strips", "jpeg xl", "planes"],
)
def test_a_sound_tiff_that_openslide_refuses_is_read(tmp_path, how):
    pixels = PIXELS.transpose(2, 0, 1) if "planarconfig" in how else PIXELS
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", **AT_20X, **how)
    with SlideImage(tmp_path / "a.tif") as image:
        assert image.stated_mpp() == 0.5
        assert np.array_equal(squares(image), written())


def test_an_unfinished_download_is_called_so(tmp_path, real_data):
    for path in real_data("slides").rglob("*.svs"):
        (tmp_path / "a.svs").write_bytes(path.read_bytes()[:1_000_000])
        with pytest.raises(InputError, match=r"a\.svs is damaged.*unfinished download"):
            SlideImage(tmp_path / "a.svs", in_bulk=True)


@pytest.mark.parametrize("pixels", [PIXELS[..., 0], PIXELS.astype(np.uint16)])
def test_a_sound_tiff_that_cannot_be_used_is_not_called_damaged(tmp_path, pixels):
    tifffile.imwrite(tmp_path / "a.tif", pixels)
    with pytest.raises(InputError, match=r"a\.tif is not an 8-bit RGB image\. Convert"):
        SlideImage(tmp_path / "a.tif")


@pytest.mark.parametrize(("size", "unit"), [(0.25, None), (250, "nm"), (0.00025, "mm")])
def test_an_ome_tiff_gives_its_resolution_and_its_pyramid(tmp_path, size, unit):
    stated = {f"PhysicalSize{axis}": size for axis in "XY"}
    stated |= {f"PhysicalSize{axis}Unit": unit for axis in "XY" if unit}
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        file.write(PIXELS[:32, :32], metadata={"Name": "label", "PhysicalSizeX": 30})
        file.write(PIXELS, tile=(64, 64), subifds=1, metadata=stated, resolution=(72, 72))
        file.write(255 - PIXELS[::2, ::2], tile=(64, 64), subfiletype=1)
    with SlideImage(tmp_path / "a.ome.tif") as image:
        assert (image.stated_mpp(), image.scales) == (pytest.approx(0.25), [1, 2])
        assert np.array_equal(squares(image), written())
        assert np.array_equal(image.square(0, 0, 256, 128), 255 - PIXELS[:256:2, :256:2])


def test_a_dicom_slide_is_one_slide_though_it_has_many_files(tmp_path, settings):
    for scale in (1, 2):
        write_dicom(tmp_path / f"in/case-7/{scale}.dcm", PIXELS, shrink=scale)
        for name, series in [("a", "1.5"), ("b", "1.6")]:
            write_dicom(tmp_path / f"in/mixed/{name}{scale}.dcm", PIXELS, series, shrink=scale)
    write_dicom(tmp_path / "in/single.dcm", PIXELS)
    slides = search_slides(tmp_path / "in").slides
    assert [slide.name for slide in slides] == ["case-7", "a1.dcm", "b1.dcm", "single.dcm"]
    with SlideImage(slides[0]) as image:
        assert (image.stated_mpp(), image.scales) == (0.5, [1, 2])
        assert np.array_equal(squares(image), written())
    for status in ("done", "already done"):
        assert {o.status for o in prepare_slides(slides, tmp_path / "out", settings)} == {status}
    assert {path.stem for path in tmp_path.glob("out/*.h5")} == {"case-7", "a1", "b1", "single"}


def test_files_of_other_formats_are_named(tmp_path, weights, capsys):
    for name in ("b.vsi", "c.dcm", "d.novel", "labels.csv", "Data0001.dat", "README"):
        (tmp_path / name).write_bytes(bytes(256))
    command = ["prepare", "--slides", tmp_path, "--to", tmp_path / "out", "--tile", 64]
    command = [*map(str, command), "--encoder", ENCODER, "--weights", str(weights)]
    note = "Skipped 3 files in a format that is not read: b.vsi; c.dcm; d.novel."
    assert main(command) == 2
    assert note in " ".join(capsys.readouterr().err.split())
    write_slide(tmp_path / "a.tif", paint(glass(256, 256), (0, 0, 128, 128), STROMA))
    for _ in range(2):
        assert main(command) == 0
        assert note in " ".join(capsys.readouterr().out.split())
