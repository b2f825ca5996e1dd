"""Which columns hold the target, and which task reads them."""

import re
from collections.abc import Mapping
from pathlib import Path

from milzoo.data import columns
from milzoo.data.labels import LabelTable, no_column
from milzoo.data.source import CohortSource
from milzoo.data.table import clean, read_text
from milzoo.data.where import where_columns
from milzoo.errors import InputError
from milzoo.tasks.classification.labels import ClassReader, class_name
from milzoo.tasks.reading import LabelReader
from milzoo.tasks.regression.labels import NumberReader
from milzoo.tasks.survival.labels import SurvivalReader

_CLASS_OPTIONS = ("classes", "ordered", "positive_class", "negative_class")


def label_reader(source: CohortSource, names: Mapping[str, str]) -> LabelReader:
    """`names` are the target's columns by their role."""
    task = source.task or ("survival" if "time" in names else "classification")
    if (task == "survival") != ("time" in names):
        raise InputError(
            "Survival needs --time-column, with --event-column or --censored-column."
            if task == "survival"
            else f"A time column makes the task survival. Leave out --task {task}."
        )
    if task == "classification":
        classes = source.classes and tuple(class_name(clean(name)) for name in source.classes)
        positive, negative = (
            class_name(clean(name)) if name else None
            for name in (source.positive_class, source.negative_class)
        )
        return ClassReader(names, classes, source.ordered, positive, negative, bool(source.task))
    if given := [key for key in _CLASS_OPTIONS if getattr(source, key)]:
        raise InputError(f"--{given[0].replace('_', '-')} is for classes, and the task is {task}.")
    return SurvivalReader(names) if task == "survival" else NumberReader(names)


def target_columns(source: CohortSource, labels: LabelTable, notes: list[str]) -> dict[str, str]:
    """The target's columns in this table, by their role."""
    table = labels.table
    given = {
        "time": source.time_column,
        "event": source.event_column,
        "censoring": source.censored_column,
    }
    if survival := {role: name for role, name in given.items() if name}:
        if len(survival) != 2 or "time" not in survival or source.label_column:
            raise InputError(
                "Survival takes no --label-column. It needs --time-column, and either "
                "--event-column (1 means that the event happened) or --censored-column (1 means "
                "that it did not)."
            )
        return {role: table.column(name) for role, name in survival.items()}
    if source.task == "survival":
        return {}
    name = _label_column(source, labels, notes)
    coded = table.matching([f"{name}_days", f"{name}_event"])
    if len(coded) == 2 and not (source.classes or source.task):
        raise InputError(
            f"Column '{name}' of {table.path} is a code for survival, and no set of classes. Give "
            f"--time-column {coded[0]} --event-column {coded[1]}, or else --task classification."
        )
    return {"label": name}


def with_patho_bench(source: CohortSource, notes: list[str]) -> CohortSource:
    """`source` with what a Patho-Bench task's `config.yaml` says, where the user has not spoken."""
    own = _config(source.labels.parent)
    splits = source.splits and (source.splits if source.splits.is_dir() else source.splits.parent)
    config = own or (_config(splits) if splits else {})
    changes: dict[str, str] = {}
    if config.get("sample_col") == "case_id" and not source.by_slide:
        changes["bag"] = source.bag or "patient"
        verdict = "So does this run." if changes["bag"] == "patient" else "This run scores slides."
        notes.append(f"Patho-Bench scores this task per case. {verdict}")
    elif config.get("sample_col") == "slide_id":
        changes["bag"] = source.bag or "slide"
    if (name := own.get("task_col")) and not (source.label_column or source.time_column):
        if own.get("task_type") == "survival" and source.task in (None, "survival"):
            changes |= {"time_column": f"{name}_days", "event_column": f"{name}_event"}
        else:
            changes["label_column"] = name
        if own.get("task_type") == "regression":
            changes["task"] = source.task or "regression"
    return source.model_copy(update=changes)


def _config(folder: Path) -> dict[str, str]:
    """Only its plain keys are needed. Another tool's `config.yaml` lies beside no `k=all.tsv`."""
    if not (folder / "config.yaml").is_file() or not any(folder.glob("k=*.tsv")):
        return {}
    pattern = r"""^(\w+): *["']?([^"'#\r\n]*[^"'#\s])"""
    return dict(re.findall(pattern, read_text(folder / "config.yaml"), re.MULTILINE))


def _label_column(source: CohortSource, labels: LabelTable, notes: list[str]) -> str:
    table = labels.table
    if name := table.find(source.label_column, columns.LABEL[:1]):
        return name
    if len(usual := table.matching(columns.LABEL)) == 1:
        return usual[0]
    known = [*columns.SPLIT, *columns.REMARKS, source.split_column or ""]
    others = {"", labels.slide_column, labels.site_column, *labels.people}
    others |= {*table.matching(known + where_columns(source.where)), *columns.fold_columns(table)}
    if len(rest := [name for name in table.columns if name not in others]) != 1:
        raise no_column(table, "label", "--label-column (or for survival, --time-column)")
    notes.append(f"The labels are the column '{rest[0]}'.")
    return rest[0]
