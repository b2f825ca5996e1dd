"""Finding each slide's files in a folder, as the extraction tools lay them out."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from milzoo.data.ids import FEATURE_EXTENSIONS, SlideIndex, barcode, short_barcode
from milzoo.data.lazyslide import lazyslide_files
from milzoo.data.table import clean
from milzoo.data.walk import extension, list_folder, walk
from milzoo.errors import InputError

_NOT_FEATURES = ("patches", "coords", "patch_labels", "inst_labels", "labels", "slide_features")
_COORDS_BESIDE = (".index.npz", ".position.npy")  # slideflow, TIAToolbox


@dataclass(frozen=True)
class SlideFiles:
    """One slide's files. Paths are strings, because `Path` is slow for 20,000 slides.

    Attributes:
        name: The feature file's path within its folder, for messages.
        coords: A file of coordinates: the tiling step's, slideflow's, TIAToolbox's or torchmil's.
        labels: A file of tile labels.
        unfinished: Whether the layout shows that extraction stopped in this slide.
        encoder: Which features to take from a LazySlide store, which may hold several sets.
    """

    id: str
    name: str
    features: str
    coords: str | None = None
    labels: str | None = None
    unfinished: bool = False
    encoder: str | None = None

    @cached_property
    def signature(self) -> str:
        """`stamp`, as it was when first asked for."""
        return self.stamp()

    def size(self) -> int:
        """Of the feature file, in bytes."""
        try:
            return Path(self.features).stat().st_size
        except OSError:  # reading it will say what is wrong
            return 0

    def stamp(self) -> str:
        """Text that changes when a file does, even if a copy kept its size and date."""
        paths = list(filter(None, (self.features, self.coords, self.labels)))
        if self.features.endswith(".zarr"):
            paths += map(str, lazyslide_files(Path(self.features)))
        try:
            stats = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(os.stat, paths)]
        except OSError:
            return ""
        return f"{self.unfinished}{self.encoder or ''}{stats}"


class FeatureFolder:
    """The feature files under `root`, at any depth.

    A slide's id is its file's name without the extension. Where two files share that name, it is
    the path within `root`.
    """

    def __init__(self, root: Path, patches: Path | None = None, encoder: str | None = None):
        for folder in filter(None, (root, patches)):
            if not folder.is_dir():
                raise InputError(
                    f"{folder} {'is not a folder' if folder.exists() else 'does not exist'}."
                )
        self.root = root
        self._encoder = encoder
        self._listings: dict[Path, dict[str, str]] = {}
        self._companions: dict[Path, list[dict[str, str]]] = {}
        self._patches_named = bool(patches)
        base = root.resolve()
        for folder, names in walk(base, skip=_holds_no_features):
            self._listings[folder] = _paths(folder, names)
        folders = list(self._listings)
        self._patches = (
            [patches, patches / "patches"] if patches else [f / "patches" for f in folders]
        )
        # Tables lie beside features of every kind, so a .csv counts only where nothing else does.
        binary = any(extension(name) != "csv" for f in folders for name in self._features(f))
        files = [
            (folder, inner, name)
            for folder in folders
            for inner in ["".join(f"{part}/" for part in folder.relative_to(base).parts)]
            for name in self._features(folder)
            if not (binary and extension(name) == "csv")
            and not self._has_h5_twin(folder, name, base)
        ]
        if not files:
            kinds = ", ".join(f".{kind}" for kind in FEATURE_EXTENSIONS)
            raise InputError(f"{root} holds no feature files ({kinds}).")
        paths = [clean(inner + _stem(name)) for _, inner, name in files]
        self._index = SlideIndex(paths)
        self.slides = []
        for (folder, inner, name), path in zip(files, paths, strict=True):
            short = path.rpartition("/")[2]
            slide = short if len(self._index.find(short)) == 1 else path
            self.slides.append(self._gather(slide, folder, inner, name, base))

    def find(self, name: str) -> list[SlideFiles]:
        """The slides that a table may mean by `name`. All is well if there is one."""
        return [self.slides[number] for number in self._index.find(name)]

    def of_barcode(self, name: str) -> list[SlideFiles]:
        """The slides of a TCGA patient or sample."""
        code = short_barcode(name)
        return self._by_barcode.get((code.patient, code.sample), []) if code else []

    @cached_property
    def _by_barcode(self) -> dict[tuple[str, str], list[SlideFiles]]:
        found = defaultdict(list)
        for files in self.slides:
            if code := barcode(files.id):
                for sample in {"", code.sample}:
                    found[code.patient, sample].append(files)
        return found

    def _listing(self, folder: Path) -> dict[str, str]:
        """The paths of the visible files in `folder`, by name."""
        if folder not in self._listings:
            try:
                self._listings[folder] = _paths(folder, list_folder(folder)[1])
            except InputError:  # a neighbour of the features, which need not be ours to read
                self._listings[folder] = {}
        return self._listings[folder]

    def _features(self, folder: Path) -> Iterator[str]:
        for name in self._listing(folder):
            if extension(name) in FEATURE_EXTENSIONS and not name.endswith(_COORDS_BESIDE):
                yield name

    def _has_h5_twin(self, folder: Path, name: str, base: Path) -> bool:
        """CLAM writes each slide twice. The .h5 is the one with coordinates."""
        return (
            folder.name == "pt_files"
            and folder != base
            and f"{_stem(name)}.h5" in self._listing(folder.with_name("h5_files"))
        )

    def _gather(self, slide: str, folder: Path, inner: str, name: str, base: Path) -> SlideFiles:
        if folder not in self._companions:
            self._companions[folder] = self._beside(folder, base)
        coords, labels, twins = self._companions[folder]
        stem = _stem(name)
        return SlideFiles(
            slide,
            inner + name,
            self._listing(folder)[name],
            coords.get(stem),
            labels.get(stem),
            # CLAM appends to the .h5 tile by tile, and writes the .pt when it is done.
            unfinished=bool(twins) and stem not in twins,
            encoder=self._encoder if name.endswith(".zarr") else None,
        )

    def _beside(self, folder: Path, base: Path) -> list[dict[str, str]]:
        """The coordinate files, tile label files and .pt twins for `folder`, each by slide."""

        def ending(suffix: str, *folders: Path) -> dict[str, str]:
            return {
                name.removesuffix(suffix): path
                for place in folders
                for name, path in self._listing(place).items()
                if name.endswith(suffix)
            }

        parent = folder.parent
        # torchmil keeps features one level deeper than the rest: features/features_<encoder>.
        home = parent.parent if parent.name == "features" else parent
        # Of several tilings in one TRIDENT job, the one beside the features has the last word.
        tilings = self._patches if self._patches_named else [*self._patches, parent / "patches"]
        coords = ending(".h5", *tilings) | ending("_patches.h5", *tilings)
        if folder.name == "pt_files":
            coords |= ending(".h5", parent / "h5_files")
        coords |= ending(".npy", home / "coords")
        for suffix in _COORDS_BESIDE:
            coords |= ending(suffix, folder)
        labels = ending(".npy", home / "inst_labels", home / "patch_labels")
        clam = folder.name == "h5_files" and folder != base
        return [coords, labels, ending(".pt", parent / "pt_files") if clam else {}]


def _holds_no_features(folder: str) -> bool:
    return folder in _NOT_FEATURES or folder.startswith(("__", "slide_features_"))


def _paths(folder: Path, names: list[str]) -> dict[str, str]:
    start = f"{folder}{os.sep}"
    return {name: start + name for name in names}


def _stem(name: str) -> str:
    """TIAToolbox writes `<slide>.features.npy` or `<slide>.features.0.npy`."""
    return re.sub(r"\.features(\.0)?\.npy$|\.[^.]*$", "", name)
