"""Tumour outlines in ASAP's XML, as CAMELYON16 and CAMELYON17 have them."""

from xml.etree import ElementTree

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from milzoo.errors import InputError
from milzoo.tasks.base import Indices

_IS_TUMOUR = {
    **dict.fromkeys(["_0", "_1", "tumor", "metastases"], True),
    **dict.fromkeys(["_2", "exclusion", "normal"], False),
}


def read_tumour(xml: bytes, name: str) -> BaseGeometry:
    """The tumour's area in level-0 pixels. `name` is the file's, for messages."""
    try:
        root = ElementTree.fromstring(xml)
        outlines = [(each.get("PartOfGroup", ""), _area(each)) for each in root.iter("Annotation")]
    except (ElementTree.ParseError, KeyError, ValueError) as error:
        raise InputError(f"{name} is not a valid ASAP annotation file: {error}.") from error
    if root.tag != "ASAP_Annotations":
        raise InputError(f"{name} is not an ASAP annotation file: it holds <{root.tag}>.")
    tumour: BaseGeometry = shapely.Polygon()
    # Largest first, because an island of tumour may lie inside a hole.
    for group, area in sorted(outlines, key=lambda outline: -outline[1].area):
        if area.is_empty:
            continue
        if group.lower() not in _IS_TUMOUR:
            raise InputError(
                f"{name} has an outline in the group '{group}'. Put it in Tumor or Exclusion."
            )
        tumour = tumour.union(area) if _IS_TUMOUR[group.lower()] else tumour.difference(area)
    return tumour


def tile_shares(area: BaseGeometry, corners: Indices, side: float) -> NDArray[np.float64]:
    """The share of each tile that lies in `area`."""
    left, top = corners.T
    tiles = np.asarray(shapely.box(left, top, left + side, top + side))
    shapely.prepare(area)
    shares = np.array(shapely.contains(area, tiles), np.float64)
    cut = shapely.intersects(area, tiles) & (shares == 0)
    shares[cut] = shapely.area(shapely.intersection(tiles[cut], area)) / side**2
    return shares


def _area(annotation: ElementTree.Element) -> BaseGeometry:
    """Empty for dots and measurements, which enclose nothing."""
    points = sorted(annotation.iter("Coordinate"), key=lambda point: int(point.get("Order", 0)))
    if len(points) < 3 or annotation.get("Type") == "PointSet":
        return shapely.Polygon()
    # ASAP writes numbers as the computer's locale does.
    xy = [[float(point.attrib[axis].replace(",", ".")) for axis in "XY"] for point in points]
    if not np.isfinite(xy).all():
        raise ValueError("a coordinate is not a number")
    # Outlines drawn by hand cross themselves.
    return shapely.make_valid(shapely.Polygon(xy), method="structure", keep_collapsed=False)
