"""The one training loop. It is given the training and validation parts, and never the test part."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from bench.protocol.settings import Settings
from bench.training.batches import Draw, Loader, draw, epoch_order
from bench.training.checkpoints import Checkpoint
from bench.training.history import Epoch
from bench.training.inference import Inference, autocast, infer
from bench.training.optimiser import Optimiser
from milzoo.data.cohort import Cohort, Indices
from milzoo.model import Model
from milzoo.pooler import Targets
from milzoo.tasks.classification import metrics

VERSION = 1
"""Part of every trial's key. Raise it with any change that moves a trial's scores."""


class RandomSource(IntEnum):
    """The independent sources of randomness in a trial."""

    INITIALISATION = 0
    SAMPLING = 1
    EVALUATION = 2
    EMBEDDER = 3
    POOLER = 4
    SHUFFLED_COORDS = 5

    def numpy(self, seed: int, epoch: int = 0) -> np.random.Generator:
        return np.random.default_rng([seed, self, epoch])

    def torch_seed(self, seed: int, epoch: int = 0) -> int:
        return int(self.numpy(seed, epoch).integers(2**63))


def clock(device: torch.device) -> float:
    """Seconds of work. On a CPU, core time, which other jobs on the machine do not inflate."""
    return time.process_time() if device.type == "cpu" else time.perf_counter()


@dataclass(frozen=True)
class Trainer:
    model: Model
    cohort: Cohort
    loader: Loader
    settings: Settings
    seed: int

    def fit(self, train: Indices, val: Indices, checkpoint_file: Path | None) -> list[Epoch]:
        """Train, and leave the model with the weights of its best epoch on validation."""
        settings = self.settings.train
        self.model.embedder.fit_scale(*map(torch.from_numpy, self.cohort.store.moments(train)))
        optimiser = Optimiser(self.model.parameters(), settings)
        best = {name: tensor.clone() for name, tensor in self.model.state_dict().items()}
        checkpoint = Checkpoint(
            checkpoint_file,
            lambda: {"model": self.model.state_dict(), "best": best, "step": optimiser.state()},
        )
        history = checkpoint.restore()
        while not self._finished(history):
            start = clock(self.loader.device)
            train_loss = self._train_epoch(train, optimiser, len(history))
            labels, probabilities = self.cohort.labels[val], self.evaluate(val).probabilities
            if not (math.isfinite(train_loss) and np.isfinite(probabilities).all()):
                raise FloatingPointError(f"training diverged in epoch {len(history) + 1}")
            history.append(
                Epoch(
                    train_loss=train_loss,
                    val_loss=metrics.score("cross_entropy", labels, probabilities),
                    val_score=metrics.score(settings.select, labels, probabilities),
                    seconds=clock(self.loader.device) - start,
                )
            )
            if self.best_epoch(history) == len(history):
                for name, tensor in self.model.state_dict().items():
                    best[name].copy_(tensor)
            if not self._finished(history):  # A resumed pooler must see `start_epoch` again.
                checkpoint.save_if_due(history)
        self.model.load_state_dict(best)
        return history

    def evaluate(self, bags: Indices, tile_scores: bool = False) -> Inference:
        random = RandomSource.EVALUATION.numpy(self.seed)
        draws = draw(self.cohort.store, bags, self.settings.eval.tiles, random)
        return infer(self.model, self.loader, draws, self.settings.train.precision, tile_scores)

    def best_epoch(self, history: list[Epoch]) -> int:
        """Counted from 1. Cross-entropy breaks ties, and then the earlier epoch wins."""
        select = self.settings.train.select
        ranks = [(metrics.as_loss(select, epoch.val_score), epoch.val_loss) for epoch in history]
        return 1 + ranks.index(min(ranks))

    def _finished(self, history: list[Epoch]) -> bool:
        settings = self.settings.train
        waited = len(history) - self.best_epoch(history) if history else 0
        return len(history) >= settings.epochs or 0 < settings.patience <= waited

    def _train_epoch(self, bags: Indices, optimiser: Optimiser, epoch: int) -> float:
        """One pass over `bags`. Returns the mean bag loss."""
        model, device, settings = self.model.train(), self.loader.device, self.settings.train
        # Seeding each epoch anew lets a checkpoint do without the state of any generator.
        torch.manual_seed(RandomSource.POOLER.torch_seed(self.seed, epoch))
        model.embedder.generator = torch.Generator(device)
        model.embedder.generator.manual_seed(RandomSource.EMBEDDER.torch_seed(self.seed, epoch))
        model.pooler.start_epoch(epoch)
        random = RandomSource.SAMPLING.numpy(self.seed, epoch)
        order = epoch_order(bags, self.cohort.labels, settings.balance, random)
        labels = self.loader.send(self.cohort.labels[order])

        def draws() -> Iterator[Draw]:
            for start in range(0, len(order), settings.batch_size):
                batch = order[start : start + settings.batch_size]
                yield from draw(self.cohort.store, batch, settings.tiles, random)

        bag_losses: list[Tensor] = []
        done = 0
        for each, packed in self.loader(draws()):
            start = done - done % settings.batch_size
            batch_size = min(settings.batch_size, len(order) - start)
            truth = labels[done : done + len(each.bags)]
            with autocast(device, settings.precision):
                logits, pooled, embedded = model(packed)
                loss = F.cross_entropy(logits, truth, reduction="sum")
                bag_losses.append(loss.detach())
                targets = Targets(truth, embedded, self.cohort.negative_class)
                for own in model.pooler.losses(pooled, targets).values():
                    loss = loss.add(own, alpha=len(each.bags))
            (loss if batch_size == 1 else loss / batch_size).backward()
            done += len(each.bags)
            if done == start + batch_size:
                optimiser.step()
        return torch.stack(bag_losses).sum().item() / len(order)
