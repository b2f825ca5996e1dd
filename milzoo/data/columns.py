"""The usual names of a table's columns, the most telling first. Case and spacing do not matter."""

import re

from milzoo.data.table import Table, column_key

SLIDE = (
    *("embeddings", "slide_id", "slide", "slide_name", "filename", "file", "slide_path"),
    *("slide_file", "wsi_id", "wsi", "wsi_name", "image_id", "image", "image_name", "bag_id"),
    *("bag", "bag_name", "features_csv_file_path", "feature_path", "file_path", "path"),
)
VAGUE_SLIDE = ("sample_id", "sample", "id", "name", "0")
_PEOPLE = ("patient", "case", "subject", "participant", "donor", "person", "individual")
_ID_WORDS = ("id", "", "no", "nr", "num", "number", "name", "code", "barcode", "uuid", "identifier")
PATIENT = (
    *(f"{who}_{kind}" for who in _PEOPLE for kind in _ID_WORDS),
    *("case_submitter_id", "bcr_patient_barcode", "pat_id", "pid", "mrn", "submitter_id"),
    *("cases.submitter_id", "pt_id", "subj_id", "usubjid", "medical_record_number", "nhs_number"),
)
LABEL = (
    *("label", "labels", "class", "target", "category", "diagnosis", "subtype"),
    *("isup_grade", "isup", "grade"),
)
SITE = (
    *("site", "site_id", "center", "centre", "hospital", "institution", "data_provider"),
    *("tissue_source_site", "tss"),
)
SPLIT = ("split", "set", "subset", "part", "partition", "dataset", "train_test")
REMARKS = ("remarks", "remark", "notes", "note", "comments", "comment")
EVERY = (*SLIDE, *VAGUE_SLIDE[:-1], *PATIENT, *LABEL, *SITE, *SPLIT)

# `anon_patient_id`, `cases.case_id`, `Patient MRN`, `accession_no`
_NAMES_A_PERSON = re.compile(
    rf"(.* )?(({'|'.join(_PEOPLE)}) ({'|'.join(filter(None, _ID_WORDS))})|mrn)"
    r"|accession( (id|no|nr|num|number))?"
)


def words(name: str) -> list[str]:
    """Those of `PatientID` or `patient_id`, in lower case."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def person_columns(table: Table) -> list[str]:
    """Every column whose name says that it identifies a person, or a case of one."""
    others = (name for name in table.columns if _NAMES_A_PERSON.fullmatch(" ".join(words(name))))
    return list(dict.fromkeys([*table.matching(PATIENT), *others]))


def fold_columns(table: Table) -> list[str]:
    """Patho-Bench's `fold_0`, `fold_1`..., in the order of their numbers."""
    found = [(re.fullmatch(r"fold(\d+)", column_key(name)), name) for name in table.columns]
    return [name for _, name in sorted((int(match[1]), name) for match, name in found if match)]
