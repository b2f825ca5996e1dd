"""torchmil's features of CAMELYON16, with coordinates and tile labels. See the card."""

from pathlib import Path

import numpy as np

from bench.download.ready.archive import unpack
from bench.download.ready.hub import Hub
from bench.download.ready.source import ReadySource

ENCODERS = {"uni": "UNI", "resnet50": "resnet50", "resnet50-bt": "resnet50_bt"}


def source(dataset: str, encoder: str, server: str | None, folder: Path) -> ReadySource:
    hub, home = Hub("torchmil/Camelyon16_MIL", server), "dataset/patches_512"
    parts = (f"features/features_{ENCODERS[encoder]}", "coords", "patch_labels")
    files = hub.list(home, *(f"{home}/{part}.tar.gz" for part in (*parts, "labels")))

    def build(scratch: Path, into: Path) -> None:
        hub.fetch(files, scratch)
        for part in (*parts, "labels"):
            unpack(scratch / home / f"{part}.tar.gz", ".npy", into / part)
        rows = [f"{path.stem},{_label(path)}\n" for path in sorted((into / "labels").iterdir())]
        (into / "labels.csv").write_text("".join(["slide_id,label\n", *rows]))

    size = sum(file.size for file in files.values())
    return ReadySource(
        f"torchmil's {encoder} features of CAMELYON16",
        "The slides are CC0 (Ehteshami Bejnordi et al., JAMA 2017). For the features, see "
        f"https://huggingface.co/datasets/{hub.repository} and the encoder's own licence.",
        size,
        size * 11 // 5,  # the archives, and their slightly larger contents
        ("features", "coords", "patch_labels", "labels", "labels.csv"),
        build,
    )


def _label(path: Path) -> str:
    """The adapter refuses a value other than 0 and 1."""
    return f"{np.load(path, allow_pickle=False).item():g}"
