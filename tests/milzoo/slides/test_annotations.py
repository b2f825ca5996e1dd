import zipfile

import numpy as np
import pytest
import shapely
from matplotlib.path import Path as Outline
from scipy import ndimage

from milzoo.errors import InputError
from milzoo.slides.annotations import read_tumour, tile_shares
from milzoo.slides.froc import ISOLATED, froc, locate_lesions
from tests.slides import write_asap


@pytest.fixture
def tumour(tmp_path):
    return lambda *outlines: read_tumour(write_asap(tmp_path / "a", outlines).read_bytes(), "a.xml")


@pytest.mark.parametrize(("inside", "hole"), [("_0", "_2"), ("_1", "_2"), ("Tumor", "Exclusion")])
def test_an_island_in_a_hole_is_tumour_in_any_order(tumour, inside, hole):
    area = tumour(
        (inside, (100, 100, 150, 200)), (inside, (0, 0, 350, 300)), (hole, (100, 100, 300, 200))
    )
    corners = np.array([[x, 100] for x in range(0, 500, 100)])
    assert tile_shares(area, corners, 100).tolist() == [1, 0.5, 0, 0.5, 0]


def test_crossed_outlines_decimal_commas_and_measurements(tumour):
    bow = [("0,0", 0), ("100,0", 100), (100, 0), (0, 100)]
    assert tumour(("Tumor", bow), ("None", [(0, 0), (900, 900)])).area == 5000


def test_what_cannot_be_understood_is_refused(tumour):
    with pytest.raises(InputError, match=r"a\.xml has an outline in the group 'Stroma'"):
        tumour(("Stroma", (0, 0, 9, 9)))
    for xml in [b"<ASAP_Annotations><Annot", b"<Error>NoSuchKey</Error>"]:
        with pytest.raises(InputError, match=r"a\.xml is not"):
            read_tumour(xml, "a.xml")


def test_lesions_merge_within_75_microns_and_count_from_200(tumour):
    # At 0.243 microns per pixel: gaps of 54 and 156 microns, and a speck of 78.
    boxes = [(0, 0, 640, 640), (864, 0, 1504, 640), (2144, 0, 3424, 640), (0, 3200, 320, 3520)]
    area = tumour(*(("Tumor", box) for box in boxes))
    points = [(300, 300), (750, 300), (1200, 300), (1820, 300), (3000, 300), (160, 3360)]
    under, count = locate_lesions(area, np.array([*points, (300, 3000), (-9e3, 9e3)]))
    assert (under.tolist(), count) == ([1, 1, 1, 0, 2, ISOLATED, 0, 0], 2)


def test_froc_by_hand():
    # Two slides. Sensitivity is 1/4 up to 0.5 false positives a slide, 2/4 at 1, and 3/4 from 2.
    found = np.array([9, 6.5, 4.5, -np.inf])
    assert froc(found, np.array([8.0, 7, 6, 5, 4]), 2) == pytest.approx((1 + 1 + 2 + 3 * 3) / 24)
    assert froc(np.array([-3.0, -2]), np.array([-9.0]), 1) == 1
    assert froc(np.array([-np.inf]), np.empty(0), 1) == 0
    assert np.isnan(froc(np.empty(0), np.array([1.0]), 1))


def test_the_real_annotations_against_a_raster(real_data):
    from xml.etree import ElementTree

    archive = zipfile.ZipFile(next(real_data("metadata").rglob("lesion_annotations.zip")))
    files = {name: archive.read(name) for name in archive.namelist()}
    areas = {name: read_tumour(xml, name) for name, xml in files.items()}
    assert len(areas) == 50
    assert all(area.is_valid and area.area > 0 for area in areas.values())

    name = next(name for name, xml in files.items() if b'PartOfGroup="normal"' in xml)
    left, top, right, bottom = (np.array(areas[name].bounds) // 32).astype(int)
    y, x = np.mgrid[top - 9 : bottom + 9, left - 9 : right + 9]
    points = np.stack([x.ravel(), y.ravel()], axis=1) * 32 + 16
    inside = {"metastases": np.zeros(x.size, bool), "normal": np.zeros(x.size, bool)}
    for each in ElementTree.fromstring(files[name]).iter("Annotation"):
        xy = np.array([(float(p.get("X")), float(p.get("Y"))) for p in each.iter("Coordinate")])
        near = ((xy.min(0) <= points) & (points <= xy.max(0))).all(1)
        inside[each.get("PartOfGroup")][near] |= Outline(xy).contains_points(points[near])
    mask = (inside["metastases"] & ~inside["normal"]).reshape(x.shape)
    assert shapely.area(areas[name]) == pytest.approx(mask.sum() * 32**2, rel=0.01)
    grown = ndimage.binary_fill_holes(ndimage.distance_transform_edt(~mask) < 75 / (0.243 * 64))
    under, _ = locate_lesions(areas[name], points)
    assert ((under != 0) != grown.ravel()).mean() < 1e-4
