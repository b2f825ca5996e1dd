"""Pyramidal TIFFs of any size, made in milliseconds, and a tiny encoder that needs no download."""

import struct
import zlib
from functools import cache

import numpy as np
import tifffile

CELL = 32
"""A slide is painted from a plan, in which each pixel stands for this many at level 0."""

GLASS, STROMA, TUMOUR = (243, 242, 244), (225, 140, 190), (95, 45, 140)

ENCODER = "test_resnet"

_TILE = 256


def glass(width, height):
    return np.full((height // CELL, width // CELL, 3), GLASS, np.uint8)


def paint(plan, box, colour):
    """`box` is left, top, right and bottom at level 0."""
    left, top, right, bottom = (edge // CELL for edge in box)
    plan[top:bottom, left:right] = colour
    return plan


def write_slide(path, plan, mpp=0.5, scales=(1, 4, 16), padded=False, description=None):
    """With `padded`, each level claims the size of its whole tiles, as Philips's do."""
    path.parent.mkdir(parents=True, exist_ok=True)
    stated = {"resolution": (1e4 / mpp,) * 2, "resolutionunit": "CENTIMETER"} if mpp else {}

    @cache
    def encoded(cells, side):
        block = np.frombuffer(cells, np.uint8).reshape(side, side, 3)
        return zlib.compress(block.repeat(_TILE // side, 0).repeat(_TILE // side, 1).tobytes(), 1)

    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for scale in scales:
            side = _TILE * scale // CELL
            whole = np.pad(plan, [(0, -length % side) for length in plan.shape[:2]] + [(0, 0)])
            tiles = (
                encoded(whole[y : y + side, x : x + side].tobytes(), side)
                for y in range(0, len(whole), side)
                for x in range(0, whole.shape[1], side)
            )
            size = (whole if padded and scale > 1 else plan).shape[:2]
            file.write(
                tiles,
                shape=(size[0] * CELL // scale, size[1] * CELL // scale, 3),
                dtype=np.uint8,
                tile=(_TILE, _TILE),
                compression="zlib",
                photometric="rgb",
                subfiletype=int(scale > 1),
                description=description,
                metadata=None,
                **stated,
            )
    return path


def write_weights(path, name=ENCODER, seed=0):
    """Random weights, with batch norms that are not the identity."""
    import timm
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(seed)
    model = timm.create_model(name)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.weight.data.uniform_(0.8, 1.6)
            layer.running_mean.normal_(0, 0.05)
            layer.running_var.uniform_(0.3, 1)
    save_file(model.state_dict(), path)
    return path


def write_asap(path, outlines):
    """`outlines` are pairs of a group and either a box or a list of points."""
    text = ""
    for group, points in outlines:
        if np.ndim(points) == 1:
            left, top, right, bottom = points
            points = [(left, top), (right, top), (right, bottom), (left, bottom)]
        inner = "".join(
            f'<Coordinate Order="{n}" X="{x}" Y="{y}" />' for n, (x, y) in enumerate(points)
        )
        text += f'<Annotation Type="Polygon" PartOfGroup="{group}">'
        text += f"<Coordinates>{inner}</Coordinates></Annotation>"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"<ASAP_Annotations><Annotations>{text}</Annotations></ASAP_Annotations>")
    return path


def write_dicom(path, pixels, series="1.2.3", mpp=0.5, shrink=1):
    """One uncompressed level of a DICOM slide, whose sides are multiples of 64."""

    def element(tag, kind, value):
        if kind == "SQ":
            item = b"".join(element(*each) for each in value)
            value = struct.pack("<HHI", 0xFFFE, 0xE000, len(item)) + item
        elif kind in ("US", "UL"):
            value = struct.pack("<H" if kind == "US" else "<I", value)
        elif kind != "OB":
            value = str(value).encode()
            value += (b"\0" if kind == "UI" else b" ") * (len(value) % 2)
        length = "2xI" if kind in ("SQ", "OB") else "H"
        return (
            struct.pack(f"<HH2s{length}", *divmod(tag, 1 << 16), kind.encode(), len(value)) + value
        )

    pixels = pixels[::shrink, ::shrink]
    rows, columns = pixels.shape[:2]
    frames = pixels.reshape(rows // 64, 64, columns // 64, 64, 3).swapaxes(1, 2)
    whole_slide, instance = "1.2.840.10008.5.1.4.1.1.77.1.6", f"{series}.{shrink}"
    spacing = "\\".join([str(mpp * shrink / 1000)] * 2)
    meta = [(0x20002, "UI", whole_slide), (0x20003, "UI", instance)]
    meta = b"".join(element(*each) for each in [*meta, (0x20010, "UI", "1.2.840.10008.1.2.1")])
    body = [
        (0x80008, "CS", "ORIGINAL\\PRIMARY\\VOLUME\\NONE"),
        (0x80016, "UI", whole_slide),
        (0x80018, "UI", instance),
        (0x20000E, "UI", series),
        (0x209311, "CS", "TILED_FULL"),
        (0x280002, "US", 3),
        (0x280004, "CS", "RGB"),
        (0x280006, "US", 0),
        (0x280008, "IS", rows * columns // 64**2),
        *((0x280010, "US", 64), (0x280011, "US", 64)),
        *((0x280100, "US", 8), (0x280101, "US", 8), (0x280102, "US", 7), (0x280103, "US", 0)),
        *((0x480006, "UL", columns), (0x480007, "UL", rows), (0x480303, "UL", 1)),
        (0x52009229, "SQ", [(0x289110, "SQ", [(0x280030, "DS", spacing)])]),
        (0x7FE00010, "OB", frames.tobytes()),
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    start = bytes(128) + b"DICM" + element(0x20000, "UL", len(meta)) + meta
    path.write_bytes(start + b"".join(element(*each) for each in body))
    return path


def write_leica(path, pixels, origin, size):
    """A scan at 20x that lies at `origin` on a slide of `size`, both in pixels."""
    height, width = pixels.shape[:2]
    view = f'sizeX="{500 * width}" sizeY="{500 * height}"'
    description = (
        '<?xml version="1.0"?><scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">'
        f'<collection sizeX="{500 * size[0]}" sizeY="{500 * size[1]}">'
        "<barcode>YQ==</barcode><image>"
        f'<pixels><dimension sizeX="{width}" sizeY="{height}" r="0" ifd="0"/></pixels>'
        f'<view {view} offsetX="{500 * origin[0]}" offsetY="{500 * origin[1]}"/>'
        "<scanSettings><objectiveSettings><objective>20</objective></objectiveSettings>"
        "<illuminationSettings><illuminationSource>brightfield</illuminationSource>"
        "</illuminationSettings></scanSettings></image></collection></scn>"
    )
    stated = {"resolution": (2e4, 2e4), "resolutionunit": "CENTIMETER", "metadata": None}
    tifffile.imwrite(path, pixels, tile=(64, 64), description=description, **stated)
    return path
