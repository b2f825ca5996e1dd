"""Slide ids: how a name in a table finds its slide, and what a TCGA barcode says."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from itertools import takewhile
from operator import eq
from typing import NamedTuple

FEATURE_EXTENSIONS = ("h5", "hdf5", "pt", "pth", "npy", "npz", "csv", "zarr")
_SLIDE_EXTENSIONS = "svs|tiff?|ndpi|mrxs|scn|vms|vmu|bif|svslide|czi|vsi|isyntax|qptiff|dcm|sdpc"
_EXTENSION = re.compile(
    rf"\.({'|'.join(FEATURE_EXTENSIONS)}|{_SLIDE_EXTENSIONS}|png|jpe?g|bmp)$", re.IGNORECASE
)
_BARCODE = re.compile(r"(TCGA-(\w\w)-[A-Z\d]{4})(?![A-Z\d])(?:-(\d\d))?", re.IGNORECASE)
# A `.0` from pandas, accents, and punctuation between letters
_DECORATION = re.compile(r"(?<=\d)\.0$|[\u0300-\u036f]|(?<=[^\W\d_])[\W_]+(?=[^\W\d_])")
_RUN = re.compile(r"\d+|[^\W\d_]+")
_GAP = re.compile(r"\d \d")


class Barcode(NamedTuple):
    patient: str
    site: str
    normal: bool
    sample: str


def barcode(slide: str) -> Barcode | None:
    """Read `TCGA-site-participant-sample...`. Sample types from 10 up are not tumours."""
    if not (found := _BARCODE.match(slide.rpartition("/")[2])):
        return None
    return Barcode(found[1].upper(), found[2].upper(), int(found[3] or 0) >= 10, found[3] or "")


def short_barcode(name: str) -> Barcode | None:
    """The barcode of a name that is a patient's or a sample's, and so may have several slides."""
    return barcode(name) if re.fullmatch(r".{12}(-\d\d[A-Za-z]?)?", name) else None


def id_key(name: str) -> str:
    """What the spellings of one id have in common: `P-007`, `p7` and `P 7.0` give `p 7`."""
    text = _DECORATION.sub("", unicodedata.normalize("NFKD", name).casefold())
    runs = _RUN.findall(text)
    return " ".join(run.lstrip("0") or "0" for run in runs) or name


def id_keys(names: Iterable[str]) -> dict[str, str]:
    """Each name's `id_key`. Also, `12345` gets that of `12-345`, but `1-11` not that of `11-1`."""
    keys = {name: id_key(name) for name in sorted(set(names))}
    joined = {
        id_key(re.sub(r"[\W_]+", "", name)): key for name, key in keys.items() if _GAP.search(key)
    }
    return {name: key if _GAP.search(key) else joined.get(key, key) for name, key in keys.items()}


def slide_id(name: str) -> str:
    """`name` without folders and without one known extension: `a.x.svs` gives `a.x`."""
    return _EXTENSION.sub("", name.replace("\\", "/").rpartition("/")[2])


class SlideIndex:
    """Finds slides, given as `folder/id` or `id`, by the names that tables call them."""

    def __init__(self, paths: Iterable[str]):
        self._by_id: dict[str, list[tuple[int, list[str]]]] = defaultdict(list)
        for number, path in enumerate(paths):
            *folders, name = path.split("/")
            self._by_id[name].append((number, folders[::-1]))

    def find(self, name: str) -> list[int]:
        """The positions of the slides that fit `name` best. Its folders settle a tie."""
        *folders, last = name.replace("\\", "/").split("/")
        found = self._by_id.get(last) or self._by_id.get(slide_id(last), [])
        if len(found) == 1:
            return [found[0][0]]
        shared = [sum(takewhile(bool, map(eq, folders[::-1], theirs))) for _, theirs in found]
        return [n for (n, _), depth in zip(found, shared, strict=True) if depth == max(shared)]


RESPELT = (
    "Ids are compared as text, and spreadsheets and pandas turn 012 into 12 or 12.0: "
    "write them as text, spelt alike"
)


def near_misses(names: Iterable[str], slides: Iterable[str]) -> list[str]:
    """Phrases for the `names` that differ from a slide's id only in case or as numbers do."""

    def loose(name: str) -> str:
        return re.sub(r"^0+(?=\d)|\.0+$", "", slide_id(name).casefold())

    if not (names := list(names)):
        return []
    known = {loose(slide): slide for slide in slides}
    return [f"'{name}' is not '{known[loose(name)]}'" for name in names if loose(name) in known]
