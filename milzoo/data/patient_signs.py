"""Signs of patients that nobody named: a column, or a piece of the slide ids.

Patients divide slides into many small groups. So does age, which is why a column must also look
like ids, by its name or its values, or else behave as only patients do.
"""

import math
import re
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from itertools import pairwise

from milzoo.data.columns import words
from milzoo.data.ids import id_key, id_keys
from milzoo.data.patients import is_placeholder

_PERSON = re.compile(
    r"(patient|pacient|pazient|subject|participant|donor|person|individual|proband|pseudonym)\w*"
    r"|pat|pt|subj|case|mrn|animal|mouse|surname|initials|dob"
)
_ID = re.compile(r"\w*id|ids|identifier|no|nr|num|number|code|key|name|barcode|accession|ref")
_PROPERTY = re.compile(
    r"(age|sex|gender|race|stage|grade|site|cent(er|re)|hospital|clinic|lab|scanner|batch|stain"
    r"|date|year|month|week|day|time|size|score|count|type|class|label|group|cohort|fold|split|set"
    r"|status|weight|height|width|tile|patch|byte|note|comment|remark|region|organ|tissue"
    r"|source|project|trial|arm|run|plate|rack|tray|version|gene|mutation|variant|drug|protocol"
    r"|reader|rater|operator|surgeon|doctor|vendor|model|device|city|country|zip|dose|cycle|index"
    r"|ratio|level|event|outcome|visit|marker|dataset)(s|es|ed|ing)?"
    r"|(diagnos|histolog|morpholog|topograph|pathologist|annotat|institut|ethnic|magnif|percent"
    r"|treat|therap|surviv|locat|subtyp|categor|descript|laborator|diamet)\w*"
    r"|alter|bmi|psa|ki|pct|mpp|tnm|ptnm|pn|icd|ajcc|figo|isup|gleason|tss|oncotree|snomed|tma"
    r"|of|per|total|os|pfs|dfs|dss"
)
_PLACE_IN_CASE = re.compile(r"block|section|node|core|slide|part|roi|scan|cassette|image")
_MEDICAL_CODE = re.compile(  # TNM, ICD-10, ICD-O and grades
    r"[cpy]*(T(is|[0-4x])[a-d]?\d?)? ?p?(N[0-3x][a-c]?)? ?p?(M[01x][a-c]?)?"
    r"|[CD]\d\d\.\d+|[89]\d{3}/\d|G[1-4x]|\d ?\+ ?\d?",
    re.IGNORECASE,
)
_DATE = re.compile(r"(19|20)\d\d([-_./]?\d\d){0,2}([ T_].*)?|\d\d?[-./]\d\d?[-./](19|20)?\d\d")
_PIECE = re.compile(r"(?<![^\W_])(?=\d*[a-f])[\da-f]{8,}(?![^\W_])|\d+|[^\W\d_]+", re.IGNORECASE)
_NAMED_PIECE = re.compile(r"(?<![a-z])(patient|pat|pt|case|subject|subj|donor|p)[-_ ]?\d+", re.I)


def column_groups_like_patients(
    name: str, cells: Mapping[str, str], labels: Mapping[str, Hashable], by_name_only: bool = False
) -> bool:
    """`cells` and `labels` are by slide, or by case where cases are known, in the table's order."""
    blank = set(filter(is_placeholder, set(cells.values())))
    cells = {slide: cell for slide, cell in cells.items() if cell not in blank}
    values, said = set(cells.values()), words(name)
    if len(values) < 3 or _is_property(said, values):
        return False
    keys = id_keys(values)
    groups = {slide: keys[cell] for slide, cell in cells.items()}
    numbers = all(re.fullmatch(r"\d+(\.0)?", value) for value in values)
    codes = sum(map(_looks_like_id, values)) > 0.8 * len(values)
    if any(map(_PERSON.fullmatch, said)) and (codes or numbers or len(values) > 8):
        return len(set(groups.values())) < len(groups)
    if not _many_small(groups) or _are_the_classes(groups, labels):
        return False
    if said and _ID.fullmatch(said[-1]) and (codes or numbers or _share_labels(groups, labels)):
        return True
    if by_name_only:
        return False
    counted_off = numbers and _counted_off(Counter(map(int, groups.values())))
    return codes or counted_off or _share_labels(groups, labels) or _adjacent(groups)


def stem_groups_like_patients(labels: Mapping[str, Hashable]) -> dict[str, str] | None:
    """Each slide's stem, such as `patient_004` of `patient_004_node_2`, if stems are patients."""
    named = {slide: found[0] for slide in labels if (found := _NAMED_PIECE.search(slide))}
    groups = {slide: id_key(stem) for slide, stem in named.items()}
    spelt_out = all(len(words(stem)[0]) > 1 for stem in named.values())
    if 3 <= len(set(groups.values())) < len(groups) and (spelt_out or _many_small(groups)):
        return named
    for stems in _stems(list(labels)):
        keys = {stem: id_key(stem) for stem in set(stems.values())}
        groups = {slide: keys[stem] for slide, stem in stems.items()}
        if not _many_small(groups) or _are_the_classes(groups, labels) or _is_property_stem(stems):
            continue
        # Within a patient the slides are numbered or named anew. Within a year they are not.
        endings = {slide.removeprefix(stem) for slide, stem in stems.items()}
        if len(endings) <= len(stems) / 3 or _share_labels(groups, labels):
            return stems
    return None


def ids_in_column(name: str, cells: Mapping[str, str]) -> set[str]:
    """The values of a column that may be ids, whether or not they repeat. Else none."""
    values, said = {cell for cell in set(cells.values()) if not is_placeholder(cell)}, words(name)
    if len(values) < min(len(cells), max(3, len(cells) / 12)) or _is_property(said, values):
        return set()
    # A bare `id` or `no` counts the rows.
    named = any(map(_PERSON.fullmatch, said)) or (len(said) > 1 and _ID.fullmatch(said[-1]))
    return values if named or sum(map(_looks_like_id, values)) > 0.8 * len(values) else set()


def starts_with_patient(slide: str, patients: Mapping[str, str]) -> str | None:
    """The patient with whose id that of `slide` begins. `patients` has their names by `id_key`."""
    keys = (id_key(slide[: piece.end()]) for piece in _PIECE.finditer(slide))
    return next((patients[key] for key in keys if key in patients and " " in key), None)


def _is_property(said: list[str], values: set[str]) -> bool:
    """Whether a column describes a slide or its patient, and does not identify them."""
    if sum(bool(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*|-\d+", v)) for v in values) > len(values) / 5:
        return True
    if all(map(_MEDICAL_CODE.fullmatch, values)):
        return True
    if "birth" in said or (said[:1] == ["hospital"] and said[1:] in (["no"], ["number"])):
        return not all(len(value) > 6 or said[0] == "hospital" for value in values)
    if any(map(_PLACE_IN_CASE.fullmatch, said)) and max(map(len, values)) <= 3:
        return True
    if any(_PERSON.fullmatch(one) and _ID.fullmatch(two) for one, two in pairwise(said)):
        return False
    return any(map(_PROPERTY.fullmatch, said)) or said[:1] in (["n"], ["num"], ["pt"])


def _looks_like_id(value: str) -> bool:
    if re.fullmatch(r"\d+(\.0)?", value):
        return len(value.removesuffix(".0")) > 4 or bool(re.match(r"0\d", value))
    return bool(re.search(r"\d", value)) and value.count(" ") < 2 and not _DATE.fullmatch(value)


def _many_small(groups: Mapping[str, str]) -> bool:
    sizes = Counter(groups.values())
    if not 5 <= len(sizes) < len(groups):
        return False
    return (
        len(groups) / len(sizes) <= max(12, len(sizes)) and max(sizes.values()) <= len(groups) / 3
    )


def _counted_off(sizes: Counter[int]) -> bool:
    """0, 1, 2... or 101, 102, 103..., with no gap. Counts of things have far more low values."""
    gapless = min(sizes) % 100 < 2 and max(sizes) - min(sizes) < len(sizes)
    return (
        gapless and len(sizes) >= 10 and max(sizes.values()) <= 2 * sizes.total() / len(sizes) + 2
    )


def _are_the_classes(groups: Mapping[str, str], labels: Mapping[str, Hashable]) -> bool:
    """Whether no class has two groups. Classes are text, unlike numbers and times."""
    pairs = {(labels[slide], group) for slide, group in groups.items()}
    return len(dict(pairs)) == len(pairs) and all(isinstance(label, str) for label, _ in pairs)


def _share_labels(groups: Mapping[str, str], labels: Mapping[str, Hashable]) -> bool:
    """Whether nearly all slides have the label of their group's first, which chance cannot do."""
    first: dict[str, str] = {}
    later = [s for s in groups if first.setdefault(groups[s], s) != s]
    agree = sum(labels[slide] == labels[first[groups[slide]]] for slide in later)
    if not later or agree < 0.9 * len(later):
        return False
    counts = Counter(labels[slide] for slide in groups)
    chance = sum((count / len(groups)) ** 2 for count in counts.values())
    if chance > 0.95:
        return False
    misses = len(later) - agree
    ways = math.lgamma(len(later) + 1) - math.lgamma(agree + 1) - math.lgamma(misses + 1)
    return ways + agree * math.log(chance) + misses * math.log1p(-chance) < math.log(1e-3)


def _adjacent(groups: Mapping[str, str]) -> bool:
    """Whether each group's rows follow one another, and most groups have several."""
    runs = 1 + sum(one != other for one, other in pairwise(groups.values()))
    return runs == len(set(groups.values())) >= 8 and len(groups) >= 1.5 * runs


def _stems(slides: list[str]) -> Iterator[dict[str, str]]:
    """The ids cut after their first run of letters or digits, then after the second, and so on."""
    pieces = {slide: list(_PIECE.finditer(slide)) for slide in slides}
    # Random ids share their first letters by chance. Made ones are built alike up to a separator.
    shapes = Counter(re.sub(r"\d+", "0", re.sub(r"[^\W\d_]+", "a", s)).rstrip("a") for s in slides)
    regular = sum(count for _, count in shapes.most_common(2)) >= 0.9 * len(slides)
    for count in range(1, min(12, max(map(len, pieces.values()), default=0))):
        stems = {s: s[: own[:count][-1].end()] if own else s for s, own in pieces.items()}
        cuts = [slide[len(stem) - 1 :][:2] for slide, stem in stems.items()]
        glued = [cut for cut in cuts if len(cut) == 2 and cut.isalnum()]
        if len(glued) < len(slides) / 10 or (regular and all(cut[0].isdigit() for cut in glued)):
            yield stems


def _is_property_stem(stems: Mapping[str, str]) -> bool:
    """Whether the stems are dates, batches or places."""
    distinct = set(stems.values())
    if not any(stem[-1:].isdigit() for stem in distinct):  # a city has more slides than a surname
        return len(stems) > 5 * len(distinct)
    return all(
        _DATE.fullmatch(stem) or _PROPERTY.fullmatch("".join(words(stem)[-2:-1]))
        for stem in distinct
    )
