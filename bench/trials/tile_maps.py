"""The few test bags whose tile scores a record keeps, for the report."""

from collections.abc import Iterator

from bench.training.inference import Inference
from bench.trials.records import TileMap
from milzoo.data.cohort import Cohort
from milzoo.tasks.base import Indices

_MAPS = 4


def tile_maps(cohort: Cohort, bags: Indices, test: Inference) -> Iterator[TileMap]:
    """The same bags for every pooler, picked by label and never by how well it did."""
    store, strata = cohort.store, cohort.task.strata(cohort.labels)
    if test.rows is None or test.scores is None or store.coords is None:
        return
    for bag in [*bags[strata[bags] > 0][: _MAPS - 1], *bags[strata[bags] == 0][:1]]:
        start = store.offsets[bag]
        shown = (start <= test.rows) & (test.rows < start + store.sizes[bag])
        if store.slides is not None:
            shown &= store.slides[test.rows] == 0
        rows, scores = test.rows[shown], test.scores[shown]
        yield TileMap(
            bag=cohort.bags[bag],
            label=cohort.task.label_text(cohort.labels[bag]),
            coords=store.coords[rows].astype(float).round(1),
            scores=(scores if scores.ndim == 1 else scores[:, strata[bag]]).round(3),
            tile_labels=None if store.tile_labels is None else store.tile_labels[rows].tolist(),
        )
