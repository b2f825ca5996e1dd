"""Finding each slide's files in a folder, as the extraction tools lay them out."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from milzoo.data.ids import FEATURE_EXTENSIONS, SlideIndex
from milzoo.data.table import clean
from milzoo.errors import InputError

_NOT_FEATURES = ("patches", "coords", "patch_labels", "inst_labels", "labels", "slide_features")


@dataclass(frozen=True)
class SlideFiles:
    """One slide's files. Paths are strings, because `Path` is slow for 20,000 slides.

    Attributes:
        name: The feature file's path within its folder, for messages.
        coords: A file of coordinates: the tiling step's, slideflow's index, or torchmil's.
        labels: A file of tile labels.
        unfinished: Whether the layout shows that extraction stopped in this slide.
    """

    id: str
    name: str
    features: str
    coords: str | None = None
    labels: str | None = None
    unfinished: bool = False

    @cached_property
    def signature(self) -> str:
        """`stamp`, as it was when first asked for."""
        return self.stamp()

    def stamp(self) -> str:
        """Text that changes when a file does, even if a copy kept its size and date."""
        try:
            stats = list(map(os.stat, filter(None, (self.features, self.coords, self.labels))))
        except OSError:
            return ""
        return f"{self.unfinished}{[(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in stats]}"


class FeatureFolder:
    """The feature files under `root`, at any depth.

    A slide's id is its file's name without the extension. Where two files share that name, it is
    the path within `root`.
    """

    def __init__(self, root: Path, patches: Path | None = None):
        for folder in filter(None, (root, patches)):
            if not folder.is_dir():
                raise InputError(
                    f"{folder} {'is not a folder' if folder.exists() else 'does not exist'}."
                )
        self.root = root
        self._listings: dict[Path, dict[str, str]] = {}
        self._companions: dict[Path, list[dict[str, str]]] = {}
        self._patches = [patches, patches / "patches"] if patches else []
        self._patches_named = bool(patches)
        base = root.resolve()
        folders = list(self._walk(base, set()))
        # Tables lie beside features of every kind, so a .csv counts only where nothing else does.
        binary = any(_kind(name) != "csv" for f in folders for name in self._features(f))
        files = [
            (folder, inner, name)
            for folder in folders
            for inner in ["".join(f"{part}/" for part in folder.relative_to(base).parts)]
            for name in self._features(folder)
            if not (binary and _kind(name) == "csv") and not self._has_h5_twin(folder, name, base)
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

    def _walk(self, folder: Path, seen: set[Path]) -> Iterator[Path]:
        if (real := folder.resolve()) in seen:  # links may form a loop
            return
        seen.add(real)
        yield folder
        try:
            with os.scandir(folder) as entries:
                names = sorted(entry.name for entry in entries if entry.is_dir())
        except OSError as error:
            raise InputError(f"Cannot read {folder}: {error.strerror}.") from error
        for name in names:
            if name == "patches" and not self._patches_named:
                self._patches.append(folder / name)
            if name not in _NOT_FEATURES and not name.startswith((".", "__", "slide_features_")):
                yield from self._walk(folder / name, seen)

    def _listing(self, folder: Path) -> dict[str, str]:
        """The paths of the visible files in `folder`, by name."""
        if folder not in self._listings:
            try:
                with os.scandir(folder) as entries:
                    found = {e.name: e.path for e in entries if e.name[0] != "." and not e.is_dir()}
            except OSError:
                found = {}
            self._listings[folder] = found
        return self._listings[folder]

    def _features(self, folder: Path) -> Iterator[str]:
        for name in sorted(self._listing(folder)):
            if _kind(name) in FEATURE_EXTENSIONS and not name.endswith(".index.npz"):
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
        coords |= ending(".npy", home / "coords") | ending(".index.npz", folder)
        labels = ending(".npy", home / "inst_labels", home / "patch_labels")
        clam = folder.name == "h5_files" and folder != base
        return [coords, labels, ending(".pt", parent / "pt_files") if clam else {}]


def _stem(name: str) -> str:
    return name.rpartition(".")[0]


def _kind(name: str) -> str:
    return name.rpartition(".")[2].lower() if "." in name else ""
