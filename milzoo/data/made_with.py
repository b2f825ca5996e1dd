"""What feature files state about their making, as text that is the same whichever tool wrote it."""

import re

_OBJECTIVES = (1.25, 2.5, 5, 10, 20, 40, 60, 80, 100)
_SAME_ENCODER = {"uni2h": "uni2", "provgigapath": "gigapath", "conchv15": "conch15"}


def encoder_key(name: str) -> str:
    """TRIDENT's `uni_v2`, STAMP's `uni2` and `hf-hub:MahmoodLab/UNI2-h` all give `uni2`."""
    bare = re.sub(r"^(hf[-_]hub:)?[\w.-]+/|^mahmood-|-[\da-f]{8}$", "", name.casefold())
    key = re.sub(r"[\W_]+", "", re.sub(r"[-_]v1$|[-_]v(?=\d)", "", bare))
    return _SAME_ENCODER.get(key, key) or name


def tiling(pixels: float = 0, magnification: float = 0, mpp: float = 0) -> dict[str, str]:
    """A tile's side as the encoder got it, and its magnification. 0 stands for not stated."""
    stated = {"tile size": f"{pixels:g} px"} if pixels else {}
    if mpp and not magnification:  # scanners' 20x is from about 0.46 to 0.55 microns per pixel
        near = (power for power in _OBJECTIVES if abs(10 / mpp / power - 1) < 0.1)
        magnification = next(near, 10 / mpp)
    return stated | ({"magnification": f"{magnification:.3g}x"} if magnification else {})
