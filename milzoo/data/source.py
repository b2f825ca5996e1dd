"""Where a cohort's files are and how to read them: the `[data]` table of a suite."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, field_validator

_Options = TypeVar("_Options", bound=BaseModel)


class CohortSource(BaseModel):
    """Only `features` and `labels` are needed. The rest is found or left at its default.

    Attributes:
        features: A folder of feature files, one per slide, at any depth.
        labels: A table with a row per slide or per patient.
        slide_table: A second table that gives each slide's patient, if `labels` has a row per
            patient.
        patches: CLAM's folder of tile coordinates, if it is neither in nor beside `features`.
        patient_column: `none` splits by slide, whatever the table and the ids say of patients.
        task: What `label_column` holds. By default classes.
        time_column: For survival, with either `event_column`, in which 1 says that the event
            happened, or `censored_column`, in which 1 says that it did not.
        where: Conditions such as `type=LUAD,LUSC` that a row must all meet. A mapping from a
            column to its values will do too.
        skip_unlabelled: Leave out and count the slides that lack this target. The store then holds
            them all the same, so that the targets of a study share it.
        splits: A file or folder of ready splits.
        split_column: A column of `labels` that says train, val or test, or numbers the folds.
        val_as_test: Test on the validation sets of ready splits that have no test set.
        test_features: With `test_labels`, an external cohort that serves as the test set.
        bag: Whether each slide is a bag, or each patient's slides together. By default a slide,
            but a patient for survival and for a Patho-Bench task that is scored per case.
        classes: The classes in order. Slides of any other class are left out and counted.
        ordered: Whether the classes are grades. This adds quadratic kappa.
        positive_class: The class that binary precision, recall and F1 are about.
        negative_class: The class that means "nothing present", such as normal tissue.
        tumour_only: Leave out the slides whose TCGA barcode says normal tissue, even where the
            table labels each slide itself.
        drop: Leave out the slides that cannot be used, and say so, where the default is to stop.
            A patient in several sets of a given split then stays in the last: test, or val.
        pitch: The distance between neighbouring tiles in the files' own units, for coordinates
            that lie on no grid.
        encoder: What made the features, for the leaderboard.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    features: Path
    labels: Path
    slide_table: Path | None = None
    patches: Path | None = None
    slide_column: str | None = None
    label_column: str | None = None
    patient_column: str | None = None
    site_column: str | None = None
    task: Literal["classification", "regression", "survival"] | None = None
    time_column: str | None = None
    event_column: str | None = None
    censored_column: str | None = None
    where: tuple[str, ...] = ()
    skip_unlabelled: bool = False
    splits: Path | None = None
    split_column: str | None = None
    val_as_test: bool = False
    test_features: Path | None = None
    test_labels: Path | None = None
    bag: Literal["slide", "patient"] | None = None
    classes: tuple[str, ...] | None = None
    ordered: bool = False
    positive_class: str | None = None
    negative_class: str | None = None
    tumour_only: bool = False
    drop: bool = False
    pitch: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    encoder: str | None = None

    @field_validator("where", mode="before")
    @classmethod
    def _as_conditions(cls, where: Any) -> Any:
        if isinstance(where, Mapping):
            return tuple(_conditions(where))
        return (where,) if isinstance(where, str) else () if where is None else where

    @field_validator("classes", "positive_class", "negative_class", mode="before")
    @classmethod
    def _as_text(cls, value: Any) -> Any:
        """From Python, a class may be `True` or a NumPy number."""
        if isinstance(value, set | frozenset):
            raise ValueError("a set has no order, so give a list")
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, list | tuple):
            return [cls._as_text(each) for each in value]
        return str(value) if isinstance(value, bool) else value

    @property
    def by_slide(self) -> bool:
        """Whether the user asked for a split by slide."""
        return (self.patient_column or "").casefold() == "none"


def located(options: _Options, folder: Path) -> _Options:
    """The same options, with relative paths starting from `folder`. It is idempotent."""
    start = folder.absolute()
    paths = {key: start / value.expanduser() for key, value in options if isinstance(value, Path)}
    return options.model_copy(update=paths)


def _conditions(where: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for column, values in where.items():
        if isinstance(values, Mapping):  # TOML takes a column such as `cases.site` for a table
            yield from _conditions(values, f"{prefix}{column}.")
        else:
            listed = (
                [values] if isinstance(values, str) or not isinstance(values, Iterable) else values
            )
            yield f"{prefix}{column}={','.join(map(str, listed))}"
