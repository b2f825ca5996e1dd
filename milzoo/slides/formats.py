"""Finding the slides in a folder, and the files that are skipped for their format."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from milzoo.data.ids import FEATURE_EXTENSIONS
from milzoo.data.walk import extension, walk
from milzoo.errors import counted, some

EXTENSIONS = (
    *("svs", "tif", "tiff", "ndpi", "mrxs", "scn", "vms", "vmu", "bif", "svslide", "czi"),
    "dcm",
)

# Tables, notes, annotations, and the parts of MIRAX, Hamamatsu and Olympus slides.
_NOT_SLIDES = {
    *FEATURE_EXTENSIONS,
    *("", "tsv", "xls", "xlsx", "txt", "md", "pdf", "log", "db", "parcel", "md5", "toml"),
    *("xml", "json", "geojson", "ndpa", "qpdata", "safetensors", "bin"),
    *("dat", "ini", "opt", "ngr", "ets"),
}


class SlideSearch(NamedTuple):
    slides: list[Path]
    skipped: list[Path]

    def skipped_note(self) -> str:
        """Empty if nothing was skipped."""
        kinds = defaultdict(list)
        for path in self.skipped:
            kinds[extension(path.name)].append(path.name)
        listed = "; ".join(some(names, 3) for names in kinds.values())
        count = counted(len(self.skipped), "file")
        return f"Skipped {count} in a format that is not read: {listed}." if kinds else ""


def search_slides(root: Path) -> SlideSearch:
    found = SlideSearch([], [])
    for folder, names in walk(root):
        kinds = {folder / name: extension(name) for name in names}
        slides = [path for path, kind in kinds.items() if kind in EXTENSIONS and kind != "dcm"]
        harmless = {*EXTENSIONS, *_NOT_SLIDES, "jpg" if folder.name == "thumbnails" else ""}
        found.skipped.extend(path for path, kind in kinds.items() if kind not in harmless)
        series, others = _dicom_series([path for path, kind in kinds.items() if kind == "dcm"])
        found.skipped.extend(others)
        # A DICOM slide has a file for each level, with a name that means nothing to its owner.
        if len(series) == 1 and len(series[0]) > 1 and not slides:
            slides = [folder if folder.name not in ("", "..") else folder.resolve()]
        else:
            slides += [max(files, key=lambda path: path.stat().st_size) for files in series]
        found.slides.extend(slides)
    return SlideSearch(sorted(found.slides), sorted(found.skipped))


def main_file(slide: Path) -> Path:
    """The slide's own file. For the folder of a DICOM slide, its largest file."""
    if not slide.is_dir():
        return slide
    files = (path for path in slide.glob("[!.]*") if extension(path.name) == "dcm")
    return max(files, key=lambda path: path.stat().st_size, default=slide)


def _dicom_series(files: Sequence[Path]) -> tuple[list[list[Path]], list[Path]]:
    """The files of each slide, and the files that are no whole-slide images."""
    series, others = defaultdict(list), []
    for path in files:
        import openslide  # slow to import, and seldom needed here

        if openslide.OpenSlide.detect_format(path) is None:
            others.append(path)
            continue
        try:
            with openslide.OpenSlide(path) as slide:
                series[slide.properties.get("dicom.SeriesInstanceUID", path.name)].append(path)
        except openslide.OpenSlideError:
            series[path.name].append(path)  # it fails again, with its cause, when it is prepared
    return list(series.values()), others
