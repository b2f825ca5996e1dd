"""A model's output on whole bags."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np
import torch

from bench.training.batches import Draw, Loader
from milzoo.model import Model
from milzoo.tasks import Task
from milzoo.tasks.base import Floats, Indices


@dataclass(frozen=True)
class Inference:
    """
    Attributes:
        logits: (bags, outputs).
        tiles: How many tiles went through the model.
        diagnostics: The pooler's own figures, averaged over the bags.
        rows: (tiles,): the store's row of each tile score, if they were asked for and exist.
        scores: (tiles,), or with more than two classes perhaps (tiles, classes) log-probabilities.
        tile_extras: With the scores, what else the pooler says of each tile.
    """

    logits: Floats
    tiles: int
    diagnostics: dict[str, float]
    rows: Indices | None
    scores: Floats | None
    tile_extras: dict[str, np.ndarray]


def autocast(device: torch.device, precision: str) -> AbstractContextManager[object]:
    if precision != "bf16":
        return nullcontext()
    # A graph must not read weights that were rounded before it was captured.
    return torch.autocast(device.type, torch.bfloat16, cache_enabled=device.type == "cpu")


@torch.no_grad()
def infer(
    model: Model,
    task: Task,
    loader: Loader,
    draws: Iterable[Draw],
    precision: str,
    tile_scores: bool = False,
) -> Inference:
    model.eval()
    logits, scores, rows = [], [], []
    diagnostics, extras = defaultdict(list), defaultdict(list)
    tiles = 0
    with autocast(loader.device, precision):
        for each, bags in loader(draws):
            bag_logits, pooled, embedded = model(bags)
            logits.append(bag_logits)
            tiles += len(bags.features)
            for name, values in model.pooler.diagnostics(pooled, embedded).items():
                diagnostics[name].append(values.float())
            if tile_scores and pooled.scores is not None:
                own = pooled.scores.double()
                scores.append((own if own.ndim == 1 else task.tile_scores(own)).cpu().numpy())
                rows += each.rows
                for name in model.pooler.tile_extras:
                    extras[name].append(pooled.extras[name].cpu())
    return Inference(
        torch.cat(logits).double().cpu().numpy(),
        tiles,
        {name: torch.cat(values).mean().item() for name, values in diagnostics.items()},
        np.concatenate(rows) if scores else None,
        np.concatenate(scores) if scores else None,
        {name: torch.cat(values).numpy() for name, values in extras.items()},
    )
