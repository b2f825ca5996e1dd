"""A small made-up cohort, and a writer for each tool's layout.

slides = make_slides()
features = WRITERS["trident"](tmp_path / "job", slides)  # the folder to give as --features
labels = write_labels(tmp_path / "labels.csv", slides)
"""

import csv
import json
from dataclasses import dataclass

import h5py
import numpy as np
import openpyxl
import torch


@dataclass
class MadeUpSlide:
    id: str
    patient: str
    label: str
    features: np.ndarray
    cells: np.ndarray  # (tiles, 2): column and row, from 0
    tile_labels: np.ndarray
    zoom: int  # 1 for a scan at 20x, 2 for one at 40x

    def pixels(self, step=256):
        return (self.cells * step + [1111, 703]) * self.zoom


def make_slides(count=12, width=8, seed=0):
    """Two slides a patient. Values are sixteenths, which float16 and four decimals hold exactly."""
    rng = np.random.default_rng(seed)
    slides = []
    for number in range(count):
        tumour = number // 2 % 2
        cells = np.indices((4, 3 + number % 3)).reshape(2, -1).T[: -1 - number % 2]
        marks = (np.arange(len(cells)) < 3) * tumour
        features = np.round(16 * rng.normal(marks[:, None], 1, (len(cells), width))) / 16 + 0.0
        slides.append(
            MadeUpSlide(
                f"s{number:02}",
                f"p{number // 2:02}",
                ("normal", "tumour")[tumour],
                features.astype(np.float32),
                cells,
                marks,
                zoom=1 + number % 2,
            )
        )
    return slides


def write_table(path, rows):
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(list(row))
        book.save(place(path))
    else:
        with place(path).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter="\t" if path.suffix == ".tsv" else ",").writerows(rows)
    return path


def write_labels(path, slides, **columns):
    """CLAM's table, with more `columns` of one value per slide."""
    rows = [
        [slide.patient, slide.id, slide.label, *more]
        for slide, *more in zip(slides, *columns.values(), strict=True)
    ]
    return write_table(path, [["case_id", "slide_id", "label", *columns], *rows])


def write_h5(path, attrs=None, **arrays):
    """`attrs` maps an array's name, or "/", to its attributes."""
    with h5py.File(place(path), "w") as file:
        for name, array in arrays.items():
            file[name] = array
        for name, values in (attrs or {}).items():
            file[name].attrs.update(values)


def place(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def clam(root, slides):
    for slide in slides:
        coords = slide.pixels().astype(np.int32)
        write_h5(root / "h5_files" / f"{slide.id}.h5", features=slide.features, coords=coords)
        torch.save(torch.from_numpy(slide.features), place(root / "pt_files" / f"{slide.id}.pt"))
        # The 40x scans are cut at level 1.
        stated = {"patch_size": 256, "patch_level": slide.zoom - 1, "downsample": [slide.zoom] * 2}
        write_h5(root / "patches" / f"{slide.id}.h5", {"coords": stated}, coords=coords)
    write_table(root / "process_list_autogen.csv", [["slide_id", "status"]])
    return root


def clam_pt(root, slides):
    return clam(root, slides) / "pt_files"


def trident(root, slides, suffix=".h5"):
    tiling = root / "20x_256px_64px_overlap"
    for slide in slides:
        coords = slide.pixels(step=192)
        stated = {
            "patch_size": 256,
            "patch_size_level0": 256 * slide.zoom,
            "level0_magnification": 20 * slide.zoom,
            "target_magnification": 20,
            "overlap": 64,
            "savetodir": "None",
        }
        write_h5(tiling / "patches" / f"{slide.id}_patches.h5", {"coords": stated}, coords=coords)
        write_h5(tiling / "slide_features_titan" / f"{slide.id}.h5", features=slide.features[0])
        path = tiling / "features_uni" / f"{slide.id}{suffix}"
        if suffix == ".pt":
            torch.save(slide.features, place(path))
        else:
            attrs = {"coords": stated, "features": {"encoder": "uni"}}
            write_h5(path, attrs, features=slide.features, coords=coords)
    return root


def trident_pt(root, slides):
    return trident(root, slides, ".pt")


def stamp(root, slides, step=112.3, attrs=None):
    if attrs is None:
        attrs = {"extractor": "uni", "unit": "um", "tile_size_um": step, "tile_size_px": 224}
    for slide in slides:
        write_h5(
            root / "uni-0a1b2c3d" / slide.patient / f"{slide.id}.h5",
            {"/": attrs},
            feats=slide.features.astype(np.float16),
            coords=((slide.cells + 170) * step).astype(np.float32),
        )
    return root


def stamp_older(root, slides):
    return stamp(root, slides, 256.0, {"tile_size": 256.0, "unit": "um"})


def stamp_oldest(root, slides):
    return stamp(root, slides, 224.0, {})


def slideflow(root, slides):
    for slide in slides:
        torch.save(torch.from_numpy(slide.features), place(root / f"{slide.id}.pt"))
        np.savez(root / f"{slide.id}.index.npz", slide.pixels(step=598) + 299 * slide.zoom)
    (root / "bags_config.json").write_text(json.dumps({"extractor": {"class": "extractors.uni"}}))
    return root


def pathforge(root, slides):
    for slide in slides:
        windows = np.tile([256 * slide.zoom, 256 * slide.zoom, 0], (len(slide.cells), 1))
        arrays = {
            "bags/256px_0.5mpp/features/uni": slide.features,
            "bags/256px_0.5mpp/coords": np.hstack([slide.pixels(), windows]).astype(np.int32),
        }
        write_h5(root / f"{slide.id}.h5", **arrays)
    return root


def torchmil(root, slides, tile_labels=False):
    for slide in slides:
        arrays = {"features/features_uni": slide.features, "labels": [0], "coords": slide.cells}
        if tile_labels:
            arrays["patch_labels"] = slide.tile_labels
        for folder, array in arrays.items():
            np.save(place(root / "patches_512" / folder / f"{slide.id}.npy"), array)
    return root


def tiatoolbox(root, slides):
    for slide in slides:
        np.save(place(root / f"{slide.id}.features.0.npy"), slide.features)
        corners = slide.pixels()
        np.save(root / f"{slide.id}.position.npy", np.hstack([corners, corners + 256 * slide.zoom]))
    return root


def npz(root, slides):
    for slide in slides:
        features = slide.features.astype(np.float64)
        np.savez(place(root / f"{slide.id}.npz"), features=features, coords=slide.pixels())
    return root


def dsmil(root, slides):
    for slide in slides:
        rows = [[f"{value:.4f}" for value in row] for row in slide.features]
        write_table(root / slide.label / f"{slide.id}.csv", [range(len(rows[0])), *rows])
    listed = [[f"datasets/set/{s.label}/{s.id}.csv", int(s.label == "tumour")] for s in slides]
    write_table(root / "set.csv", [[0, "label"], *listed])
    return root


def eva(root, slides):
    for slide in slides:
        torch.save(list(torch.from_numpy(slide.features)), place(root / f"{slide.id}.pt"))
    rows = [[f"{s.id}.svs", f"{s.id}.pt", s.label, s.id] for s in slides]
    write_table(root / "manifest.csv", [["origin", "embeddings", "target", "wsi_id"], *rows])
    return root


WITH_COORDS = {
    writer.__name__: writer
    for writer in (
        *(clam, clam_pt, trident, trident_pt, stamp, stamp_older, stamp_oldest),
        *(slideflow, pathforge, torchmil, tiatoolbox, npz),
    )
}
WRITERS = WITH_COORDS | {"dsmil": dsmil, "eva": eva}
