"""A trial: one pooler, trained and tested on one split."""

import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import nn

from bench.protocol.entrants import Entrant
from bench.protocol.hashing import digest, named_files
from bench.protocol.models import build_model
from bench.protocol.settings import Settings
from bench.protocol.sources import is_importable, module_digest, source_digest
from bench.protocol.splits import Split
from bench.training import hardware, loop
from bench.training.batches import Loader
from bench.training.inference import Inference
from bench.training.loop import RandomSource, Trainer
from bench.trials.records import Record, Records, TileMap
from bench.trials.weights import Blueprint, dump_model
from milzoo.data.cohort import Cohort
from milzoo.embedders import embedder_module
from milzoo.model import Model
from milzoo.options import parse_spec
from milzoo.tasks.classification import metrics

_MAPS = 4


@dataclass(frozen=True, eq=False)
class Trial:
    """
    Attributes:
        data: The hash of the cohort's content.
        device: `cpu` or `cuda`. Which GPU is the executor's choice.
    """

    cohort: Cohort
    data: str
    split: Split
    entrant: Entrant
    settings: Settings
    device: str

    @cached_property
    def key(self) -> str:
        """Equal keys promise equal scores. Of the split settings, only their outcome counts."""
        pooler = self.entrant
        embedder, embedder_options = parse_spec(self.settings.model.embedder)
        return digest(
            loop.VERSION,
            self.data,
            self.split.digest,
            self.settings.model_dump(exclude={"split", "seed"}),
            [pooler.name, pooler.options, pooler.shuffle_coords, pooler.source],
            module_digest(embedder_module(embedder)),
            self.device,
            *named_files(pooler.options),
            *named_files(embedder_options),
        )

    def disk(self) -> int:
        """Roughly how many bytes the record, the weights and the lines of predictions take."""
        weights = sum(tensor.nbytes for tensor in self._model().state_dict().values())
        numbers = len(self.split.test) * (len(self.cohort.classes) + 3)
        return weights + 2 * 22 * numbers + 120 * self.settings.train.epochs + 3000

    def perform(self, records: Records, device: torch.device) -> None:
        """Run the trial and write its record, whether it succeeds or fails."""
        try:
            record, weights = self.run(device, records.checkpoint_file(self.key))
        except Exception as error:
            records.write(self.failure(f"{type(error).__name__}: {error}", traceback.format_exc()))
        else:
            records.write(record, weights)

    def failure(self, error: str, details: str = "") -> Record:
        update = {"status": "failed", "error": error, "traceback": details}
        return self._blank().model_copy(update=update)

    def run(self, device: torch.device, checkpoint: Path | None = None) -> tuple[Record, bytes]:
        """The record and the weights."""
        cohort, split, entrant = self.cohort, self.split, self.entrant
        if (
            is_importable(entrant.cls)
            and source_digest(entrant.cls, entrant.options) != entrant.source
        ):
            raise RuntimeError(
                f"the code of '{entrant.name}' was edited after this program imported it; "
                "start the program again"
            )
        with hardware.repeatable(device, self.settings.train.threads):
            torch.manual_seed(RandomSource.INITIALISATION.torch_seed(split.seed))
            model = self._model().to(device)
            shuffle = (
                RandomSource.SHUFFLED_COORDS.numpy(split.seed) if entrant.shuffle_coords else None
            )
            loader = Loader(cohort.store, device, shuffle)
            trainer = Trainer(model, cohort, loader, self.settings, split.seed)
            history = trainer.fit(split.train, split.val, checkpoint)
            val = trainer.evaluate(split.val)
            wants_maps = split.repeat == split.fold == 0 and cohort.store.coords is not None
            judges_tiles = cohort.store.tile_labels is not None or cohort.tile_metrics is not None
            start = loop.clock(device)
            test = trainer.evaluate(split.test, wants_maps or judges_tiles)
            seconds = loop.clock(device) - start
        if not np.isfinite(test.probabilities).all():
            raise FloatingPointError("the model gives NaN on a test bag")
        results = {
            "val": metrics.bag_scores(cohort.labels[split.val], val.probabilities, cohort.ordered),
            "test": self._test_scores(test),
            "diagnostics": test.diagnostics,
            "history": history,
            "best_epoch": trainer.best_epoch(history),
            "parameters": _count(model.pooler),
            "head_parameters": _count(model.head),
            "tiles_per_second": test.tiles / seconds if seconds else None,
            "bags": [cohort.bags[bag] for bag in split.test],
            "labels": cohort.labels[split.test].tolist(),
            "probabilities": test.probabilities,
            "maps": list(self._maps(test)) if wants_maps else [],
        }
        blueprint = Blueprint(
            pooler=entrant.spec,
            options=entrant.options,
            model=self.settings.model,
            in_features=cohort.store.width,
            classes=cohort.classes,
            pitch=cohort.store.pitch,
        )
        return self._blank().model_copy(update=results), dump_model(model, blueprint)

    def _model(self) -> Model:
        width, classes = self.cohort.store.width, len(self.cohort.classes)
        return build_model(self.entrant, self.settings.model, width, classes)

    def _blank(self) -> Record:
        return Record(
            key=self.key,
            pooler=self.entrant.label,
            options=self.entrant.options,
            settings=self.settings.flat(),
            repeat=self.split.repeat,
            fold=self.split.fold,
            seed=self.split.seed,
            environment=hardware.environment(self.device),
        )

    def _test_scores(self, test: Inference) -> dict[str, float]:
        cohort = self.cohort
        labels = cohort.labels[self.split.test]
        scores = metrics.bag_scores(labels, test.probabilities, cohort.ordered)
        if cohort.store.tile_labels is not None and test.scores is not None:
            tile_labels = cohort.store.tile_labels[test.rows]
            scores["instance_auc"] = metrics.instance_auc(tile_labels, test.scores)
        if cohort.tile_metrics and test.rows is not None and test.scores is not None:
            scores |= cohort.tile_metrics(self.split.test, test.rows, test.scores)
        return scores

    def _maps(self, test: Inference) -> Iterator[TileMap]:
        """The same few bags for every pooler, picked by label and never by how well it did."""
        store, bags = self.cohort.store, self.split.test
        if test.rows is None or test.scores is None or store.coords is None:
            return
        others = bags[self.cohort.labels[bags] > 0][: _MAPS - 1]
        for bag in [*others, *bags[self.cohort.labels[bags] == 0][:1]]:
            shown = (store.offsets[bag] <= test.rows) & (test.rows < store.offsets[bag + 1])
            if store.slides is not None:
                shown &= store.slides[test.rows] == 0
            rows, scores, label = test.rows[shown], test.scores[shown], self.cohort.labels[bag]
            yield TileMap(
                bag=self.cohort.bags[bag],
                label=self.cohort.classes[label],
                coords=store.coords[rows].astype(float).round(1),
                scores=(scores if scores.ndim == 1 else scores[:, label]).round(3),
                tile_labels=None if store.tile_labels is None else store.tile_labels[rows].tolist(),
            )


def _count(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
