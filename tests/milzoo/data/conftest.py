import pytest

from milzoo.data import cache
from milzoo.data import load as loading
from milzoo.data.load import load_cohort
from milzoo.data.source import CohortSource
from milzoo.errors import InputError
from tests import formats


@pytest.fixture
def slides():
    return formats.make_slides()


@pytest.fixture
def load(tmp_path, slides):
    """Load a cohort, first writing `slides` as its features or labels where none are given."""

    def load(**options):
        if "features" not in options:
            options["features"] = tmp_path / "features"
            if not options["features"].exists():
                formats.npz(options["features"], slides)
        if "labels" not in options:
            options["labels"] = formats.write_labels(tmp_path / "labels.csv", slides)
        return load_cohort(CohortSource(**options), tmp_path / "cache")

    return load


@pytest.fixture
def refusal(load):
    """The message with which `load` refuses."""

    def refusal(**options):
        with pytest.raises(InputError) as refused:
            load(**options)
        return str(refused.value)

    return refusal


@pytest.fixture
def reads(monkeypatch):
    """The ids of the slides that are read from their files."""
    seen, read_slide = [], cache.read_slide
    for module in (cache, loading):
        monkeypatch.setattr(module, "read_slide", lambda f: seen.append(f.id) or read_slide(f))
    return seen


@pytest.fixture
def table(tmp_path):
    return lambda *rows, name="table.csv": formats.write_table(tmp_path / name, rows)
