"""Which suites can run on ready-made features, and where those go."""

from bench.download.ready import hipt
from bench.download.ready.install import Installation
from bench.protocol.suite import Suite, usual_folder
from milzoo.data.walk import list_folder
from milzoo.errors import InputError, unknown

_MODULES = {"tcga32": hipt, "tcga-nsclc": hipt, hipt.SHARED: hipt}


def has_ready(suite: Suite) -> bool:
    return suite.file.dataset in _MODULES and not suite.file.data.get("crop")


def needs_ready(suite: Suite) -> bool:
    """Whether the suite has no data, and the user has asked for no features of their own."""
    own = "features" in suite.file.data or any(k.startswith("data.prepare") for k in suite.changed)
    return has_ready(suite) and not own and not any(list_folder(suite.folder))


def installation(suite: Suite, encoder: str | None, server: str | None) -> Installation:
    """An `encoder` of `None` is the data set's first."""
    dataset, folder = suite.file.dataset or "", suite.folder
    if not has_ready(suite):
        raise InputError(f"There are no ready-made features that {suite.name} can use.")
    module = _MODULES[dataset]
    chosen = (encoder or next(iter(module.ENCODERS))).lower()
    if chosen not in module.ENCODERS:
        raise unknown(f"encoder of {dataset}", chosen, module.ENCODERS)
    source = module.source(dataset, chosen, server, folder)
    if not source.shared:
        return Installation(source, folder, folder)
    # Nothing is written outside a folder that the user has named.
    usual = folder.resolve() == usual_folder(dataset).resolve()
    return Installation(
        source, folder, (usual_folder(dataset).parent if usual else folder) / source.shared
    )
