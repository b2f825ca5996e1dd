"""A folder of feature files beside a label table."""

from pathlib import Path

from milzoo.data.cohort import Cohort
from milzoo.data.load import load_cohort
from milzoo.data.source import CohortSource, located
from milzoo.data.workspace import Workspace
from milzoo.errors import MissingDataError


class Options(CohortSource):
    """Relative paths start from the data folder."""

    features: Path = Path("features")
    labels: Path = Path("labels.csv")


def load(options: Options, folder: Path, workspace: Workspace) -> Cohort:
    source = located(options, folder)
    if missing := [str(p) for _, p in source if isinstance(p, Path) and not p.exists()]:
        raise MissingDataError(f"Not found: {', '.join(missing)}.")
    return load_cohort(source, workspace.cache, workspace.only, share=True)
