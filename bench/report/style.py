"""How figures look: colours, fonts and labels."""

import re
import warnings
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import seaborn as sns

INK, GREY, GRID, EDGE, PAPER = "#22272e", "#737a84", "#e9ebee", "#c9cdd3", "#ffffff"

PALETTE = [
    *("#4c72b0", "#dd8452", "#55a868", "#c44e52", "#8172b3", "#937860"),
    *("#da8bc3", "#c2a72e", "#4fb0cc", "#2a8a84", "#a8459a", "#8aab2f"),
]
_COMMON_POOLERS = [
    *("attention", "mean", "max", "gated-attention", "flow-mil", "lse"),
    *("sparseconvmil", "clam", "transmil", "graph-cnn", "dsmil", "instance-max"),
]
"""These get the colours that differ most. Any other pooler's colour follows from its name."""

_OTHER_COLOURS = sns.husl_palette(24, s=0.85, l=0.62).as_hex()
_DASHES = ["-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.5, 1, 1.5)), (0, (9, 2))]

_STYLE = {
    **sns.axes_style("whitegrid", {"grid.color": GRID, "axes.edgecolor": EDGE}),
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], INK),
    **dict.fromkeys(["font.size", "axes.titlesize"], 8.5),
    "font.family": "DejaVu Sans",  # It comes with matplotlib, so all machines draw alike.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.titley": 1,
    "legend.borderaxespad": 0,
    "legend.frameon": False,
    "legend.labelspacing": 0.25,
    "lines.linewidth": 1.4,
    "lines.markersize": 5,
    "text.hinting": "no_hinting",
    "text.parse_math": False,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "milzoo",
}


@contextmanager
def style() -> Iterator[None]:
    """The caller's own matplotlib settings neither show in the figures nor change."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser has more fonts.
        yield


def colour(row: str) -> str:
    """The same for a pooler on every board, whatever options and encoder. Controls are grey."""
    pooler = re.split("[: ]", row)[0]
    if pooler.startswith("("):
        return GREY
    if pooler in _COMMON_POOLERS:
        return PALETTE[_COMMON_POOLERS.index(pooler)]
    return str(_OTHER_COLOURS[zlib.crc32(pooler.encode()) % len(_OTHER_COLOURS)])


def line_style(row: str, place: int = 0, **more: Any) -> dict[str, Any]:
    """For the curve at `place` in its panel. The page highlights a row's artists by `gid`."""
    dashes, gid = _DASHES[place % len(_DASHES)], f"series-{zlib.crc32(row.encode())}"
    return {"color": colour(row), "linestyle": dashes, "gid": gid, "zorder": 3 - place / 100} | more


def shortened(text: str, length: int) -> str:
    """A user's text on one line. If it is too long, its middle goes."""
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= length else f"{text[: length // 2]}…{text[1 - length // 2 :]}"


def words(name: str) -> list[str]:
    """The pieces between which a line may break: a row's pooler, each option, each word."""
    return [word for word in re.split(r"(?<=[:, ])", name) if word]


def wrapped(name: str, width: int = 26) -> str:
    lines = [""]
    for word in words(shortened(name, 100)):
        if lines[-1] and len(lines[-1] + word.rstrip()) > width:
            lines.append("")
        lines[-1] += word
    return "\n".join(shortened(line.strip(), max(width, 26)) for line in lines)


def text_height(labels: Iterable[str]) -> float:
    """About how many inches the labels take, one below the other."""
    return sum(0.145 * (label.count("\n") + 1) + 0.03 for label in labels)
