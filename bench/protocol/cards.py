"""The data set cards in `datasets/`."""

import re
from pathlib import Path

# Inside the package in a wheel, beside it in a checkout.
_FOLDERS = [folder / "datasets" for folder in Path(__file__).parents[1:3]]


def card_section(dataset: str, heading: str) -> str:
    """The text under a second-level heading of a card. Empty if there is none."""
    for folder in _FOLDERS:
        if (card := folder / f"{dataset}.md").is_file():
            pattern = rf"^## {re.escape(heading)}\n(.*?)(?=^## |\Z)"
            found = re.search(pattern, card.read_text("utf-8"), re.MULTILINE | re.DOTALL)
            return found[1].strip() if found else ""
    return ""
