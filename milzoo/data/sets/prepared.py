"""A folder of feature files beside a label table."""

from pathlib import Path

from milzoo.data.cohort import Cohort
from milzoo.data.load import load_cohort
from milzoo.data.sets import Workspace
from milzoo.data.source import CohortSource
from milzoo.errors import MissingDataError


class Options(CohortSource):
    """Relative paths start from the data folder."""

    features: Path = Path("features")
    labels: Path = Path("labels.csv")


def load(options: Options, folder: Path, workspace: Workspace) -> Cohort:
    paths = {key: folder / value.expanduser() for key, value in options if isinstance(value, Path)}
    if missing := [str(path) for path in paths.values() if not path.exists()]:
        raise MissingDataError(f"Not found: {', '.join(missing)}.")
    return load_cohort(options.model_copy(update=paths), workspace.cache)
