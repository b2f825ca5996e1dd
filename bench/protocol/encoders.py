"""Features of several encoders, brought to the same slides."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from milzoo.data.cohort import Cohort
from milzoo.data.workspace import Workspace
from milzoo.errors import InputError, about, counted, some

FOLDER_KEYS = ("features", "test_features", "patches")
"""The keys of `[data]` that may list a NAME=DIR for each encoder."""


def named_folder(text: str | Path) -> tuple[str, str]:
    """The two halves of NAME=DIR. The name is empty for a bare folder, whose own may hold a `=`."""
    found = re.fullmatch(r"(\w[\w.+-]*)=(.+)", str(text))
    return (found[1], found[2]) if found and not Path(text).exists() else ("", str(text))


def load_encoders(
    data: Mapping[str, Any],
    load: Callable[[Workspace, Mapping[str, Any]], Cohort],
    workspace: Workspace,
) -> dict[str, Cohort]:
    """Each encoder's cohort. A slide that one of them lacks is left out of all."""
    folders = {
        key: _by_name(key, data[key]) for key in FOLDER_KEYS if isinstance(data.get(key), list)
    }
    if not folders:
        return {"": load(workspace, data)}
    names = list(folders.get("features", ()))
    if not names or any(set(each) != set(names) for each in folders.values()):
        raise InputError("Name the same encoders in --features, --test-features and --patches.")
    several = len(names) > 1
    if several and data.get("test_features") and "test_features" not in folders:
        example = " ".join(f"{name}=DIR" for name in names)
        raise InputError(f"Each encoder needs its own test features: --test-features {example}.")
    # `encoder` names one encoder, so it cannot hold for several.
    common = {key: value for key, value in data.items() if not (several and key == "encoder")}
    sources = {name: common | {key: folders[key][name] for key in folders} for name in names}
    cohorts = {}
    for name, source in sources.items():
        with about(f"With the features of {name}" * several):
            cohorts[name] = load(workspace, source)
    slides = {name: _slides(cohort) for name, cohort in cohorts.items()}
    if not (shared := frozenset.intersection(*slides.values())):
        raise InputError(f"The encoders {some(names)} have no slide in common.")
    notes = []
    if lacking := sorted(frozenset.union(*slides.values()) - shared):
        notes = [f"Left out {counted(len(lacking), 'slide')} that some encoder lacks."]
    dropped = {slide: why for cohort in cohorts.values() for slide, why in cohort.dropped}
    dropped = dict.fromkeys(lacking, "no features from some encoder") | dropped
    for name, cohort in cohorts.items():
        if slides[name] != shared:
            cohort = load(replace(workspace, only=shared), sources[name])
        if _slides(cohort) != shared:
            raise InputError(f"The encoders {some(names)} must have the same slides in this suite.")
        cohorts[name] = replace(
            cohort,
            encoder=cohort.encoder or name,
            notes=(*cohort.notes, *notes),
            dropped=tuple(sorted(dropped.items())),
        )
    return cohorts if several else {"": cohorts[names[0]]}


def _by_name(key: str, texts: list[str]) -> dict[str, str]:
    folders = dict(map(named_folder, texts))
    if "" in folders or len(folders) < len(texts):
        flag = key.replace("_", "-")
        raise InputError(
            f"Give each folder a name of its own, as in --{flag} uni=DIR conch=DIR. A name may "
            "hold letters, digits and '-_.+'."
        )
    return folders


def _slides(cohort: Cohort) -> frozenset[str]:
    return frozenset(slide for bag in cohort.slides for slide in bag)
