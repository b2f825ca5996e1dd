"""Public features of PANDA, with the organisers' grades. See the card.

torchmil's PANDA set is not used: its labels are binary, and not ISUP grades.
"""

from pathlib import Path

from bench.download.ready.archive import unpack
from bench.download.ready.git import GitFiles
from bench.download.ready.hub import Hub
from bench.download.ready.source import ReadySource

ENCODERS = {"resnet50": "r50", "uni": "uni", "chief": "chief", "gigapath": "gigap", "uni2-h": ""}
"""The folder of each in CPathPatchFeature. UNI2-h's features are a data set of their own."""

# The winning team's table is Kaggle's train.csv with one more column, which is not read.
TABLES = GitFiles(
    "kentaroy47/Kaggle-PANDA-1st-place-solution",
    "216cb3ae6d1d723194a37a1c6970f70e01237e83",
    {
        "input/train-5kfold.csv": "labels.csv",
        "input/duplicate_imgids_imghash_thres_090.csv": "near_duplicates.csv",
    },
)


def source(dataset: str, encoder: str, server: str | None, folder: Path) -> ReadySource:
    packed, has_labels = encoder == "uni2-h", (folder / "train.csv").is_file()
    if packed:
        hub, terms = Hub("MahmoodLab/UNI2-h-features", server), "CC-BY-NC-ND 4.0, and gated"
        files = hub.list("PANDA", "PANDA/panda.tar.gz")
    else:
        hub, terms = Hub("Dearcat/CPathPatchFeature", server), "Apache-2.0"
        files = hub.list(f"panda/{ENCODERS[encoder]}", ".pt") | hub.list("panda/patches", ".h5")

    def build(scratch: Path, into: Path) -> None:
        if not has_labels:
            TABLES.fetch(server, scratch, into)
        hub.fetch(files, scratch)
        features = into / "features" / f"features_{encoder}"  # the name tells the leaderboard
        if packed:
            unpack(scratch / "PANDA" / "panda.tar.gz", ".h5", features)
            return
        places = {".pt": features, ".h5": features.with_name("patches")}
        for place in places.values():
            place.mkdir(parents=True)
        for path in (scratch / name for name in files):
            path.rename(places[path.suffix] / path.name)

    size = sum(file.size for file in files.values())
    return ReadySource(
        f"The {encoder} features of PANDA from {hub.repository}",
        f"The features are {terms}. The encoder's licence and the rules of the Kaggle competition "
        "also apply (Bulten et al., Nature Medicine 2022). The labels' repository is CC-BY-NC 4.0.",
        size,
        size * 11 // 5 if packed else size,  # an archive, and its slightly larger contents
        ("features", *(() if has_labels else TABLES.paths.values())),
        build,
    )
