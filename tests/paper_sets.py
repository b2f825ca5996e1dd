"""Small made-up folders, laid out as CRCHistoPhenotypes and the classic sets are shipped."""

import numpy as np
from PIL import Image
from scipy.io import savemat

KINDS = ("epithelial", "fibroblast", "inflammatory", "others")
WIDTH, HEIGHT = 60, 40


def write_image(root, number, pixels, **centres):
    """`centres` are rows of x and y, counted from 1, under each kind's name."""
    folder = root / "CRCHistoPhenotypes_2016_04_28" / "Classification" / f"img{number}"
    folder.mkdir(parents=True)
    Image.fromarray(pixels).save(folder / f"{folder.name}.bmp")
    for kind in KINDS:
        savemat(folder / f"{folder.name}_{kind}.mat", {"detection": centres.get(kind, [])})
    return folder


def write_crc(root, images=24):
    """Every other image is positive, and the redder for it."""
    random = np.random.default_rng(0)
    for number in range(1, images + 1):
        pixels = random.integers(100, size=(HEIGHT, WIDTH, 3), dtype=np.uint8)
        pixels[..., 0] += 150 * (number % 2)
        centres = random.uniform(1, (WIDTH, HEIGHT), size=(3, 2))
        write_image(
            root, number, pixels, others=centres[:2], epithelial=centres[2 : 2 + number % 2]
        )


def musk_bags(count=12):
    """Each bag's label and features."""
    random = np.random.default_rng(0)
    return [(n % 2, random.integers(-99, 99, (1 + n % 3, 166))) for n in range(count)]


def write_uci(path, bags):
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = (
        f"{'NON-' * (1 - label)}MUSK-{99 - n},{n}_1+1,{','.join(map(str, row))},{label}.\n"
        for n, (label, rows) in enumerate(bags)
        for row in rows
    )
    path.write_text("".join(lines))
