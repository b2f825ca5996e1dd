"""Which TCGA project each patient belongs to, from the files that come with a download."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from milzoo.data.ids import barcode, slide_id
from milzoo.data.table import read_table
from milzoo.errors import InputError

PROJECTS = (
    *("ACC", "BLCA", "BRCA", "CESC", "CHOL", "COAD", "DLBC", "ESCA", "GBM", "HNSC", "KICH"),
    *("KIRC", "KIRP", "LGG", "LIHC", "LUAD", "LUSC", "MESO", "OV", "PAAD", "PCPG", "PRAD"),
    *("READ", "SARC", "SKCM", "STAD", "TGCT", "THCA", "THYM", "UCEC", "UCS", "UVM"),
)
"""Those of solid tumours: all but LAML."""

_PROJECT = ("project_id", "project.project_id")
_CASE = ("file_name", "case_submitter_id", "cases.submitter_id")


def find_projects(folder: Path, files: Mapping[str, Path]) -> dict[str, str]:
    """The project of each slide in `files` for which something under `folder` gives one."""
    tables = [path for depth in ("*", "*/*", "*/*/*") for path in folder.glob(f"{depth}.[tc][sx]?")]
    tables = sorted(path for path in tables if not path.name.startswith((".", "TCGA-")))
    claims = [claim for path in tables for claim in _listed(path)]
    for name, path in files.items():
        folders = path.parent.relative_to(folder).parts if path.is_relative_to(folder) else ()
        if project := _named("/".join(folders)):
            claims.append((name, project, path.parent))
    projects: dict[str, tuple[str, Path]] = {}
    for name, project, where in claims:
        if code := barcode(slide_id(name)):
            first, there = projects.setdefault(code.patient, (project, where))
            if first != project:
                raise InputError(
                    f"{code.patient} is in {first} by {there}, but in {project} by {where}."
                )
    sites = _sites(tables)
    found = {
        name: projects[code.patient][0] if code.patient in projects else sites.get(code.site)
        for name in files
        if (code := barcode(name))
    }
    return {name: project for name, project in found.items() if project}


def _listed(path: Path) -> Iterator[tuple[str, str, Path]]:
    """A sample sheet or clinical table has the project in a column, any other list in its name."""
    if path.name.startswith("gdc_sample_sheet") or path.name == "clinical.tsv":
        table = read_table(path, [*_PROJECT, *_CASE])
        cases, projects = (table[table.find(None, n) or n[0]] for n in (_CASE, _PROJECT))
        for case, project in zip(cases, projects, strict=True):
            # A file that holds several samples repeats its project for each.
            if code := project.partition(",")[0].strip().upper().removeprefix("TCGA-"):
                yield case, code, path
    elif (named := _named(path.stem)) and (named == path.stem or "manifest" in path.stem):
        yield from ((cell, named, path) for row in read_table(path).rows for cell in row)


def _named(text: str) -> str | None:
    named = {word for word in re.split(r"[\W_]+", text) if word in (*PROJECTS, "LAML")}
    return named.pop() if len(named) == 1 else None


def _sites(tables: Iterable[Path]) -> dict[str, str]:
    """GDC's code tables lead from a barcode's tissue source site to its project."""
    paths = {path.name: path for path in tables}
    if not {"tissueSourceSite.tsv", "diseaseStudy.tsv"} <= paths.keys():
        return {}
    sites, studies = (read_table(paths[f"{n}.tsv"]) for n in ("tissueSourceSite", "diseaseStudy"))
    names = map(str.casefold, studies["Study Name"])
    short = dict(zip(names, studies["Study Abbreviation"], strict=True))
    pairs = zip(sites["TSS Code"], map(str.casefold, sites["Study Name"]), strict=True)
    return {site: short[study] for site, study in pairs if study in short}
