"""The ways in which tables say that a value is missing."""

import re

_MARKERS = re.compile(
    # spreadsheets, pandas, R, SAS, SQL and GDC
    r"|n[./ ]?a\.?|n[./]d\.?|<na>|nan|nat|null|\\n|\?+|'?[-\u2013\u2014]+|\.|#[a-z/0]+[!?]?"
    r"|#nv|-9999?(\.0+)?"
    # TCGA, GDC, cBioPortal and people
    r"|unk|unknown|missing|pending|tbd|blank|empty|unavailable|unreported|discrepancy|completed"
    r"|no (data|value|result|information)|(data )?not (available|applicable|evaluated|reported)"
    r"|not (assessed|done|tested|performed|known|specified|recorded|provided|stated|determined)"
    r"|not (collected|allowed to collect|submitted)|unknown ?/ ?not (reported|available)"
)


def is_missing(cell: str) -> bool:
    """`None` is not among the markers: it is a class in CAMELYON16 and elsewhere."""
    return bool(_MARKERS.fullmatch(cell.casefold().replace("_", " ").strip("[]() ")))
