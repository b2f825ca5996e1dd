"""TCGA's slides, as the Genomic Data Commons lists them."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from pydantic import AliasPath, BaseModel, Field, ValidationError

from bench.download.remote import Remote, RemoteFiles
from bench.download.server import Server
from milzoo.data.ids import barcode
from milzoo.errors import InputError, unknown
from milzoo.slides.gdc import PROJECTS

URL = "https://api.gdc.cancer.gov"
COHORTS = {"tcga32": PROJECTS, "tcga-nsclc": ("LUAD", "LUSC")}
_STRATEGIES = {
    "diagnostic": ["Diagnostic Slide"],
    "frozen": ["Tissue Slide"],
    "all": ["Diagnostic Slide", "Tissue Slide"],
}
_PAGE = 1000

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class GdcSlide(Remote):
    patient: str
    project: str


class _Page(BaseModel):
    hits: list[dict[str, Any]] = Field(validation_alias=AliasPath("data", "hits"))
    total: int = Field(validation_alias=AliasPath("data", "pagination", "total"))


class _Hit(BaseModel):
    file_id: UUID
    file_name: str = Field(pattern=r"^[^/]+\.svs$")
    file_size: int = Field(gt=0)
    md5sum: str = Field(pattern=r"^[0-9a-f]{32}$")


def choose_projects(dataset: str, names: Sequence[str] | None) -> list[str]:
    """The projects of `dataset` that `names` mean, spelt as `LUAD` or `TCGA-LUAD`, in any case."""
    known = COHORTS[dataset]
    chosen = {name.upper().removeprefix("TCGA-") for name in names or known}
    if wrong := chosen.difference(known):
        raise unknown(f"project of {dataset}", min(wrong), known)
    return sorted(chosen)


def list_slides(
    server: Server, projects: Sequence[str], kind: str, most: int | None = None
) -> RemoteFiles[GdcSlide]:
    """The tumour slides of `projects`, and no more than `most` of each.

    File ids are random, so the lowest ids are a random sample. It is the same on every machine,
    and a larger sample contains a smaller one.
    """
    listing: RemoteFiles[GdcSlide] = RemoteFiles()
    names = set()
    for project in projects:
        slides = []
        for hit in _hits(server, project, kind):
            try:
                slide = _tumour_slide(hit, project)
            except ValueError as error:
                listing.refused[repr(hit.get("file_name", hit.get("id")))] = str(error)
                continue
            if slide and slide.name in names:
                # Features and labels go by name, so a second file could not be told apart.
                log.warning("%s is listed twice. Only the first is taken.", slide.name)
            elif slide:
                names.add(slide.name)
                slides.append(slide)
        if not slides:
            log.warning("TCGA-%s has no such tumour slides.", project)
        listing.files += slides[:most]
    listing.files.sort(key=lambda slide: slide.path)
    return listing


def _hits(server: Server, project: str, kind: str) -> list[dict[str, Any]]:
    """One project at a time, so that no query needs many pages."""
    wanted = {
        "cases.project.project_id": [f"TCGA-{project}"],
        "data_type": ["Slide Image"],
        "data_format": ["SVS"],
        "experimental_strategy": _STRATEGIES[kind],
        "access": ["open"],
    }
    tests = [{"op": "in", "content": {"field": key, "value": wanted[key]}} for key in wanted]
    query: dict[str, str | int] = {
        "filters": json.dumps({"op": "and", "content": tests}),
        "fields": ",".join(_Hit.model_fields),
        "sort": "file_id:asc",
        "size": _PAGE,
    }
    hits: list[dict[str, Any]] = []
    while True:
        page = server.get("files", query | {"from": len(hits)}, _Page.model_validate_json)
        hits += page.hits
        if not page.hits or len(hits) >= page.total:
            break
    by_id = {str(hit.get("file_id")): hit for hit in hits}
    if len(by_id) != page.total:
        raise InputError(
            f"{server.url} counts {page.total} slides in TCGA-{project}, but its pages held "
            f"{len(by_id)}. Try again later."
        )
    return [by_id[file_id] for file_id in sorted(by_id)]


def _tumour_slide(entry: dict[str, Any], project: str) -> GdcSlide | None:
    try:
        hit = _Hit.model_validate(entry)
    except ValidationError as error:
        raise ValueError(f"its {error.errors()[0]['loc'][0]} is missing or not valid") from None
    if not (code := barcode(hit.file_name)):
        raise ValueError("its name is not a TCGA barcode")
    if code.normal:
        return None
    path = f"slides/{hit.file_id}/{hit.file_name}"
    return GdcSlide(path, f"data/{hit.file_id}", hit.file_size, hit.md5sum, code.patient, project)
