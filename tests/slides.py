"""Pyramidal TIFFs of any size, made in milliseconds, and a tiny encoder that needs no download."""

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
