"""The flags that say how to read a cohort."""

from typing import Any

_SEVERAL: dict[str, Any] = {"action": "extend", "nargs": "+"}

# Each flag sets the key of the same name in the suite's [data] table.
FLAGS: dict[str, dict[str, Any]] = {
    "features": _SEVERAL
    | {"metavar": "[NAME=]DIR", "help": "a feature file per slide; name each of several encoders"},
    "labels": {"metavar": "TABLE", "help": "CSV, TSV or xlsx"},
    "label_column": _SEVERAL
    | {"metavar": "NAME", "help": "the column to predict; several make a study"},
    "slide_column": {"metavar": "NAME", "help": "the column of slide ids"},
    "patient_column": {"metavar": "NAME", "help": "the column of patient ids"},
    "site_column": {"metavar": "NAME", "help": "the column of hospitals or sites"},
    "slide_table": {
        "metavar": "TABLE",
        "help": "slides and their patients, if --labels is per patient",
    },
    "patches": _SEVERAL
    | {"metavar": "[NAME=]DIR", "help": "CLAM's tile coordinates, if kept elsewhere"},
    "splits": {"metavar": "PATH", "help": "ready splits: a file or a folder"},
    "split_column": {"metavar": "NAME", "help": "a column that says train, val or test"},
    "test_features": _SEVERAL
    | {"metavar": "[NAME=]DIR", "help": "an external test cohort's features"},
    "test_labels": {"metavar": "TABLE", "help": "an external test cohort's labels"},
    "bag": {"choices": ["slide", "patient"], "help": "what one bag is (default: slide)"},
    "classes": {
        "metavar": "CLASS",
        "action": "extend",
        "nargs": "+",
        "help": "the classes, in order",
    },
    "ordered": {
        "action": "store_const",
        "const": True,
        "help": "the classes are grades: add kappa",
    },
    "positive_class": {"metavar": "CLASS", "help": "the class that binary metrics are about"},
    "negative_class": {"metavar": "CLASS", "help": "the class that means 'nothing present'"},
    "tumour_only": {"action": "store_const", "const": True, "help": "no TCGA normal tissue"},
    "drop": {
        "action": "store_const",
        "const": True,
        "help": "leave out unusable slides, and say so",
    },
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
