"""The figures' font.

Matplotlib parses a whole TrueType font for each PDF that embeds it, and again for its ligatures.
With DejaVu Sans that is half of a report's time, so the figures use its Latin part, cut out once.
"""

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path

import matplotlib
from fontTools import subset  # type: ignore[import-untyped]
from matplotlib.font_manager import fontManager

_FAMILY = "milzoo-latin"
_CHARACTERS = [*range(0x20, 0x100), *map(ord, "\N{MINUS SIGN}…")]
_NAMES = {1: _FAMILY, 2: "Regular", 4: _FAMILY, 6: _FAMILY}  # Family, style, full and PostScript.


@cache
def families() -> list[str]:
    """In the order of fallback. DejaVu Sans comes with matplotlib, so all machines draw alike."""
    options = subset.Options(notdef_outline=True, legacy_kern=True, hinting=False)
    options.drop_tables += ["GSUB", "GPOS", "GDEF", "MATH", "FFTM"]
    folder = tempfile.mkdtemp(prefix="milzoo-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    whole = Path(matplotlib.get_data_path()) / "fonts" / "ttf" / "DejaVuSans.ttf"
    with subset.load_font(whole, options, dontLoadGlyphNames=True) as font:
        cutter = subset.Subsetter(options)
        cutter.populate(unicodes=_CHARACTERS)
        cutter.subset(font)
        for name in font["name"].names:
            name.string = _NAMES.get(name.nameID, name.string)
        font.save(Path(folder) / "latin.ttf")
    fontManager.addfont(Path(folder) / "latin.ttf")
    return [_FAMILY, "sans-serif"]
