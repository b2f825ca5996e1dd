"""The checks across a cohort's slides, and the cohort that passes them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from milzoo.data.cohort import Cohort
from milzoo.data.findings import Findings, Flaw
from milzoo.data.packing import Packer
from milzoo.data.patients import sites_of_bags
from milzoo.data.records import SlideRecord
from milzoo.data.split_files import NamedSplit
from milzoo.data.splits import resolve_splits
from milzoo.data.survey import Survey
from milzoo.errors import InputError, counted
from milzoo.tasks.reading import LabelReader, NoLabel


def assemble(
    records: Sequence[SlideRecord],
    reader: LabelReader,
    packer: Packer,
    named_splits: Sequence[NamedSplit],
    findings: Findings,
    *,
    bag: str | None = None,
    only: Collection[str] | None = None,
    shared: Collection[str] | None = None,
) -> Cohort:
    """Raise every problem in `findings` and `records` at once, or else build the cohort.

    Args:
        records: Sorted by id, with those that `findings` leaves out.
        only: See `Workspace`.
        shared: If given, the store also holds these slides and those that `only` removes, and the
            cohort gets a view of it.
    """
    by_patient = _by_patient(records, reader, bag)
    if by_patient and not any(record.patient for record in records):
        findings.errors.append("--bag patient needs patients. Name them with --patient-column.")
    if by_patient:
        _check_patient_labels([r for r in records if r.id not in findings.skipped], findings)
    _check_copies([r for r in records if findings.keeps(r.id)], packer.surveys, findings)
    slides = [record for record in records if findings.keeps(record.id)]
    stored = {*(shared or ()), *(slide.id for slide in slides)}
    if only is not None:
        others = (slide.id for slide in slides if slide.id not in only)
        findings.skip(others, "with no features from some encoder", note=False)
        slides = [slide for slide in slides if slide.id in only]
    if not slides:
        findings.errors.append(" ".join(["No slide is left to train on.", *findings.notes]))
        findings.settle()

    bag_of = _patient if by_patient else lambda slide: slide.id
    bags = _grouped(slides, bag_of)
    labels = [own[0].label for own in bags.values() if not isinstance(own[0].label, NoLabel)]
    try:
        # Without a single label, the findings have a flaw for every slide to tell.
        built = reader.build(labels, findings.notes) if labels else None
    except InputError as error:
        findings.errors += str(error).splitlines()
    splits = resolve_splits(named_splits, list(bags.values()), findings)
    findings.settle()
    assert built is not None

    anonymous = sum(slide.patient is None for slide in slides)
    if 0 < anonymous < len(slides):
        count = counted(anonymous, "slide")
        findings.notes.append(f"No patient is known for {count}: each counts as its own.")
    steps, no_coords = packer.steps([slide.id for slide in slides])
    contents = _ids(bags)
    if shared is None:
        store = packer.store(contents, steps)
    else:
        every = _ids(_grouped((record for record in records if record.id in stored), bag_of))
        store = packer.view(contents, steps, every, [*reader.columns.values(), only is None])
    sites = [[slide.site or "" for slide in own] for own in bags.values()]
    return Cohort(
        store=store,
        bags=tuple(bags),
        task=built[0],
        labels=built[1],
        patients=tuple(_patient(b[0]) for b in bags.values()) if anonymous < len(slides) else None,
        sites=sites_of_bags(sites) if all(map(all, sites)) else None,
        slides=contents,
        splits=splits,
        notes=(*findings.notes, *unused_coords_note(no_coords)),
        dropped=findings.left_out,
        why_no_coords=no_coords or Cohort.why_no_coords,
    )


def stored_order(records: Sequence[SlideRecord], reader: LabelReader, bag: str | None) -> list[str]:
    """The slides in the order in which `assemble` would store them, if it kept them all."""
    ordered = sorted(records, key=_patient) if _by_patient(records, reader, bag) else records
    return [record.id for record in ordered]


def unused_coords_note(reason: str) -> list[str]:
    return [f"Coordinates are not used: {reason}."] if reason else []


def _by_patient(records: Sequence[SlideRecord], reader: LabelReader, bag: str | None) -> bool:
    known = any(record.patient for record in records)
    return bag == "patient" or (bag is None and reader.about_patients and known)


def _patient(slide: SlideRecord) -> str:
    return slide.patient or slide.id


def _grouped(
    slides: Iterable[SlideRecord], key: Callable[[SlideRecord], str]
) -> dict[str, list[SlideRecord]]:
    groups = defaultdict(list)
    for slide in slides:
        groups[key(slide)].append(slide)
    return dict(sorted(groups.items()))


def _ids(bags: Mapping[str, Sequence[SlideRecord]]) -> tuple[tuple[str, ...], ...]:
    return tuple(tuple(slide.id for slide in own) for own in bags.values())


def _check_patient_labels(slides: list[SlideRecord], findings: Findings) -> None:
    labelled = [slide for slide in slides if not isinstance(slide.label, NoLabel)]
    for patient, theirs in _grouped(labelled, _patient).items():
        if len({slide.label for slide in theirs}) > 1:
            for slide in theirs:
                findings.flag(slide.id, Flaw.PATIENT_LABELS, f"{patient}: {slide.text}")


def _check_copies(
    slides: list[SlideRecord], surveys: Mapping[str, Survey], findings: Findings
) -> None:
    """Flag every copy, since nothing says which of them has the right label."""
    sound = [slide for slide in slides if slide.id in surveys and not surveys[slide.id].flaw]
    for copies in _grouped(sound, lambda slide: surveys[slide.id].digest).values():
        if len(set(map(_patient, copies))) > 1:
            for slide in copies:
                other = next(copy for copy in copies if _patient(copy) != _patient(slide))
                findings.flag(slide.id, Flaw.COPY, f"as {other.id}")
