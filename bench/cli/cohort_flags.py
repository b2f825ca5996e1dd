"""The flags that say how to read a cohort."""

from typing import Any

_SEVERAL: dict[str, Any] = {"action": "extend", "nargs": "+"}
_SWITCH: dict[str, Any] = {"action": "store_const", "const": True}

# Each flag sets the key of the same name in the suite's [data] table.
FLAGS: dict[str, dict[str, Any]] = {
    "features": _SEVERAL
    | {"metavar": "[NAME=]DIR", "help": "a feature file per slide; name each of several encoders"},
    "labels": {"metavar": "TABLE", "help": "CSV, TSV or xlsx: a row per slide or per patient"},
    "label_column": _SEVERAL
    | {"metavar": "NAME", "help": "the column to predict; several make a study"},
    "task": {
        "choices": ["classification", "regression", "survival"],
        "help": "default: classification, or survival with --time-column",
    },
    "time_column": _SEVERAL
    | {"metavar": "NAME", "help": "for survival: the time to the event or to the last follow-up"},
    "event_column": _SEVERAL | {"metavar": "NAME", "help": "a column whose 1 means the event"},
    "censored_column": _SEVERAL | {"metavar": "NAME", "help": "or one whose 1 means censored"},
    "where": _SEVERAL | {"metavar": "COLUMN=VALUE[,VALUE...]", "help": "keep only these rows"},
    "skip_unlabelled": _SWITCH | {"help": "leave out and count the slides with no label"},
    "slide_column": {"metavar": "NAME", "help": "the column of slide ids"},
    "patient_column": {"metavar": "NAME", "help": "the column of patients; `none` splits by slide"},
    "site_column": {"metavar": "NAME", "help": "the column of hospitals or sites"},
    "slide_table": {
        "metavar": "TABLE",
        "help": "slides and their patients, if --labels is per patient",
    },
    "patches": _SEVERAL
    | {"metavar": "[NAME=]DIR", "help": "CLAM's tile coordinates, if kept elsewhere"},
    "splits": {"metavar": "PATH", "help": "ready splits: a file or a folder"},
    "split_column": {"metavar": "NAME", "help": "a column that says train, val or test"},
    "val_as_test": _SWITCH | {"help": "test on val, where the splits have only train and val"},
    "test_features": _SEVERAL
    | {"metavar": "[NAME=]DIR", "help": "an external test cohort's features"},
    "test_labels": {"metavar": "TABLE", "help": "an external test cohort's labels"},
    "bag": {
        "choices": ["slide", "patient"],
        "help": "what one bag is (default: slide; patient for survival)",
    },
    "classes": _SEVERAL | {"metavar": "CLASS", "help": "the classes in order; others are left out"},
    "ordered": _SWITCH | {"help": "the classes are grades: add kappa"},
    "positive_class": {"metavar": "CLASS", "help": "the class that binary metrics are about"},
    "negative_class": {"metavar": "CLASS", "help": "the class that means 'nothing present'"},
    "tumour_only": _SWITCH | {"help": "no TCGA normal tissue"},
    "drop": _SWITCH | {"help": "leave out unusable slides, and say so"},
    "pitch": {"metavar": "DISTANCE", "type": float, "help": "tile spacing, for tiles on no grid"},
    "encoder": {"metavar": "NAME", "help": "what made the features, for the leaderboard"},
}

ONE_OR_SEVERAL = (
    "features",
    "test_features",
    "patches",
    "label_column",
    "time_column",
    "event_column",
    "censored_column",
)
"""The flags whose single value is no list."""

PATHS = ("features", "labels", "slide_table", "patches", "splits", "test_features", "test_labels")
