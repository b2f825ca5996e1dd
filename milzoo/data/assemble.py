"""The checks across a cohort's slides, and the cohort that passes them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from milzoo.data.classes import ClassOptions, spellings
from milzoo.data.cohort import Cohort
from milzoo.data.findings import Findings, Flaw
from milzoo.data.ids import barcode
from milzoo.data.labels import Entry
from milzoo.data.packing import Packer
from milzoo.data.splits import Listing, resolve_splits
from milzoo.data.survey import Survey
from milzoo.errors import counted, some
from milzoo.tasks import Classification


def assemble(
    entries: Iterable[Entry],
    packer: Packer,
    task: ClassOptions,
    listings: Sequence[Listing],
    findings: Findings,
    *,
    by_patient: bool = False,
    needs_sites: bool = False,
    encoder: str | None = None,
) -> Cohort:
    """Raise every problem in `findings` and `entries` at once, or else build the cohort."""
    slides = sorted(map(_with_barcode, entries))
    for slide in slides:
        if task.is_missing(slide.label):
            findings.flag(slide.id, Flaw.NO_LABEL, slide.label)
        elif task.classes and slide.label not in task.classes:
            findings.flag(slide.id, Flaw.OTHER_CLASS, slide.label)
        if slide.patient == "":
            findings.flag(slide.id, Flaw.NO_PATIENT)
        if needs_sites and not slide.site:
            findings.flag(slide.id, Flaw.NO_SITE)
    _check_patients(slides, by_patient, task, findings)
    _check_copies([s for s in slides if findings.keeps(s.id)], packer.surveys, findings)
    slides = [slide for slide in slides if findings.keeps(slide.id)]
    if not slides:
        findings.errors.append("No slide is left to train on.")
        findings.settle()

    grouped = _grouped(slides, _patient if by_patient else lambda slide: slide.id)
    ids = sorted(grouped)
    bags = [grouped[name] for name in ids]
    labels = [slide.label for slide in slides if not task.is_missing(slide.label)]
    classes = task.order(labels, findings.errors) if labels else ()
    splits = resolve_splits(listings, bags, findings)
    findings.settle()

    if lone := [name for name in classes if labels.count(name) == 1]:  # often a typing slip
        findings.notes.append(f"Classes with only one slide: {some(lone)}.")
    anonymous = sum(slide.patient is None for slide in slides)
    if 0 < anonymous < len(slides):
        count = counted(anonymous, "slide")
        findings.notes.append(f"No patient is known for {count}: each counts as its own.")
    steps, notes = packer.steps([slide.id for slide in slides])
    sites = tuple(bag[0].site or "" for bag in bags)
    return Cohort(
        store=packer.store([[slide.id for slide in bag] for bag in bags], steps),
        bags=tuple(ids),
        labels=np.array([classes.index(bag[0].label) for bag in bags], dtype=np.int64),
        task=Classification(
            target=task.column,
            classes=classes,
            negative_class=None if task.negative is None else classes.index(task.negative),
            ordered=task.is_ordered(classes),
        ),
        patients=tuple(_patient(bag[0]) for bag in bags) if anonymous < len(slides) else None,
        sites=sites if all(sites) else None,
        slides=tuple(tuple(slide.id for slide in bag) for bag in bags),
        encoder=encoder,
        splits=splits,
        notes=(*findings.notes, *notes),
        dropped=tuple((slide, flaw.what) for slide, flaw in sorted(findings.flawed.items())),
    )


def _with_barcode(slide: Entry) -> Entry:
    """Fill in from the barcode. It also shortens a case id that is really a slide's or sample's."""
    stated = barcode(slide.patient or "")
    if not (code := barcode(slide.id) or stated):
        return slide
    patient = stated.patient if stated else slide.patient or code.patient
    return Entry(slide.id, slide.label, patient, slide.site or code.site)


def _patient(slide: Entry) -> str:
    return slide.patient or slide.id


def _grouped(slides: Iterable[Entry], key: Callable[[Entry], str]) -> dict[str, list[Entry]]:
    groups = defaultdict(list)
    for slide in slides:
        groups[key(slide)].append(slide)
    return groups


def _check_patients(
    slides: list[Entry], pooled: bool, task: ClassOptions, findings: Findings
) -> None:
    """One person under two names could end up on both sides of a split."""
    names = defaultdict(set)
    for slide in slides:
        if slide.patient and (code := barcode(slide.id)):
            names[code.patient].add(slide.patient)
    aliases = [sorted(group) for group in names.values() if len(group) > 1]
    aliases += spellings(slide.patient for slide in slides if slide.patient)
    if aliases:
        findings.errors.append(
            f"Some patients go by several names, by their spelling or their slides' barcodes: "
            f"{some(' and '.join(map(repr, group)) for group in aliases)}. Give each one name."
        )
    if not pooled:
        return
    if all(slide.patient is None for slide in slides):
        findings.errors.append("--bag patient needs patients. Name them with --patient-column.")
    labelled = [slide for slide in slides if not task.is_missing(slide.label)]
    for patient, theirs in _grouped(labelled, _patient).items():
        if len({slide.label for slide in theirs}) > 1:
            for slide in theirs:
                findings.flag(slide.id, Flaw.PATIENT_LABELS, f"{patient}: {slide.label}")


def _check_copies(slides: list[Entry], surveys: Mapping[str, Survey], findings: Findings) -> None:
    """Flag every copy, since nothing says which of them has the right label."""
    sound = [slide for slide in slides if slide.id in surveys and not surveys[slide.id].flaw]
    for copies in _grouped(sound, lambda slide: surveys[slide.id].digest).values():
        if len(set(map(_patient, copies))) > 1:
            for slide in copies:
                other = next(copy for copy in copies if _patient(copy) != _patient(slide))
                findings.flag(slide.id, Flaw.COPY, f"as {other.id}")
