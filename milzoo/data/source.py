"""Where a cohort's files are and how to read them: the `[data]` table of a suite."""

from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field

_Options = TypeVar("_Options", bound=BaseModel)


class CohortSource(BaseModel):
    """Only `features` and `labels` are needed. The rest is found or left at its default.

    Attributes:
        features: A folder of feature files, one per slide, at any depth.
        labels: A table with a row per slide.
        slide_table: A second table that gives each slide's patient, if `labels` has a row per
            patient.
        patches: CLAM's folder of tile coordinates, if it is neither in nor beside `features`.
        splits: A file or folder of ready splits.
        split_column: A column of `labels` that says train, val or test, or numbers the folds.
        test_features: With `test_labels`, an external cohort that serves as the test part.
        bag: Whether each slide is a bag, or each patient's slides together.
        classes: The classes in order. Slides of any other class are an error.
        ordered: Whether the classes are grades. This adds quadratic kappa.
        positive_class: The class that binary precision, recall and F1 are about.
        negative_class: The class that means "nothing present", such as normal tissue.
        tumour_only: Leave out the slides whose TCGA barcode says normal tissue.
        drop: Leave out the slides that cannot be used, and say so, where the default is to stop.
            A patient in several parts of a given split then stays in the last: test, or val.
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
    splits: Path | None = None
    split_column: str | None = None
    test_features: Path | None = None
    test_labels: Path | None = None
    bag: Literal["slide", "patient"] = "slide"
    classes: tuple[str, ...] | None = None
    ordered: bool = False
    positive_class: str | None = None
    negative_class: str | None = None
    tumour_only: bool = False
    drop: bool = False
    pitch: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    encoder: str | None = None


def located(options: _Options, folder: Path) -> _Options:
    """The same options, with relative paths starting from `folder`. It is idempotent."""
    start = folder.absolute()
    paths = {key: start / value.expanduser() for key, value in options if isinstance(value, Path)}
    return options.model_copy(update=paths)
