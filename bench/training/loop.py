"""The one training loop. It is given the training and validation sets, and never the test set."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from bench.protocol.settings import Settings
from bench.training.batches import Draw, Loader, draw, epoch_order
from bench.training.checkpoints import Checkpoint
from bench.training.history import Epoch
from bench.training.inference import Inference, autocast, infer
from bench.training.optimiser import Optimiser
from bench.training.step import step_losses
from milzoo.data.cohort import Cohort
from milzoo.model import Model
from milzoo.tasks import Task, as_loss
from milzoo.tasks.base import Indices

VERSION = 1
"""Part of every trial's key. Raise it with any change to this loop that moves a trial's scores."""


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
    """`task` is the cohort's, fitted to the training set."""

    model: Model
    task: Task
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
            logits = self.evaluate(val).logits
            if not (math.isfinite(train_loss) and np.isfinite(logits).all()):
                raise FloatingPointError(f"training diverged in epoch {len(history) + 1}")
            labels = self.cohort.labels[val]
            loss = score = self.task.mean_loss(logits, labels)
            if settings.select != self.task.loss_name:
                score = self.task.score(settings.select, labels, self.task.predict(logits))
            seconds = clock(self.loader.device) - start
            history.append(
                Epoch(train_loss=train_loss, val_loss=loss, val_score=score, seconds=seconds)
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
        precision = self.settings.train.precision
        return infer(self.model, self.task, self.loader, draws, precision, tile_scores)

    def best_epoch(self, history: list[Epoch]) -> int:
        """Counted from 1. The loss breaks ties, and then the earlier epoch wins."""
        select = self.settings.train.select
        ranks = [(as_loss(select, epoch.val_score), epoch.val_loss) for epoch in history]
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
        groups = self.task.balance_groups(self.cohort.labels)
        order = epoch_order(bags, groups, settings.balance, random)
        labels = self.loader.send(self.task.encode(self.cohort.labels[order]))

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
                bag_loss, loss = step_losses(model, self.task, packed, truth)
            bag_losses.append(bag_loss.detach())
            (loss if batch_size == 1 else loss / batch_size).backward()
            done += len(each.bags)
            if done == start + batch_size:
                optimiser.step()
                with torch.no_grad():
                    model.pooler.after_step()
        return torch.stack(bag_losses).sum().item() / len(order)
