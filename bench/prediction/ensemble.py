"""Applying a finished run's models to new slides."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from bench.experiment import store_cache
from bench.output import markup
from bench.prediction import checks
from bench.protocol.encoders import named_folder
from bench.protocol.plugins import load_plugin
from bench.training import hardware
from bench.training.batches import Draw, Loader, draw
from bench.training.inference import Inference, infer
from bench.training.lanes import Lane
from bench.trials.records import Records
from bench.trials.weights import load_model
from milzoo.data.load import Slides, load_slides
from milzoo.errors import InputError
from milzoo.files import write_file

_PASS_TILES = 4096
"""Small slides go through a model together, as many as stay in a CPU's cache."""


@dataclass(frozen=True)
class Prediction:
    """
    Attributes:
        slides: A line for each slide: `slide`, and then `prediction` with `p_<class>` for each
            class, or `risk`, or the predicted number as `prediction`.
        tiles: For each slide, if the pooler scores tiles, a line for each row of its feature file:
            `x` and `y` as that file has them, `score` or `score_<class>`, and for a single model
            whatever else its pooler says of each tile, such as Flow-MIL's `prototype`.
        source: The slides as they were read.
        captions: Each slide's prediction in a few words.
        prototypes: The name of each number in `prototype`, if the pooler has names for them.
    """

    slides: pd.DataFrame
    tiles: dict[str, pd.DataFrame]
    source: Slides
    captions: dict[str, str]
    prototypes: list[str]

    def write(self, folder: str | Path) -> None:
        """Write `predictions.csv` and `tiles/<slide>.csv`, in place of any earlier prediction."""
        folder = Path(folder)
        (folder / "predictions.csv").unlink(missing_ok=True)
        for path in list((folder / "tiles").rglob("*.csv")):
            with path.open("rb") as file:
                ours = re.match(rb'(x,y,)?"?score[_,\n]', file.readline(100))
            if ours:
                path.unlink()
        for slide, table in self.tiles.items():
            write_file(folder / "tiles" / f"{slide}.csv", markup.csv(table))
        write_file(folder / "predictions.csv", markup.csv(self.slides))


def predict(
    run: str | Path,
    pooler: str,
    features: str | Path | Mapping[str, str | Path],
    *,
    repeat: int | None = None,
    fold: int | None = None,
    plugins: Sequence[str | Path] = (),
    out: str | Path = ".",
    device: str = "auto",
    drop: bool = False,
    encoder: str | None = None,
) -> Prediction:
    """The predictions and tile scores of whole slides, averaged over a row's models.

    Args:
        run: A leaderboard's name under `out`, or its folder.
        pooler: One of its rows.
        features: A folder with a feature file per slide, from the encoder that the run used. For
            a run with several encoders, NAME=DIR or `{name: folder}`.
        repeat: Use this repeat's models only. `fold` likewise.
        drop: Leave out unreadable slides, where the default is to stop.
        encoder: What made the features, if their files call the run's encoder by another name.
    """
    for plugin in plugins:
        load_plugin(plugin)
    if isinstance(features, Mapping):
        if len(features) != 1:
            raise InputError("A row was trained on one encoder's features, so name one folder.")
        (features,) = (f"{name}={folder}" for name, folder in features.items())
    board, (name, folder) = checks.current_board(run, Path(out)), named_folder(features)
    entrant = checks.row_of(board, pooler, name)
    trials = checks.finished_trials(board, entrant, repeat, fold)
    target, records = hardware.find_devices(device)[0], Records(board.run_folder)
    loaded = [load_model(records.weights_file(key)) for key in trials.key]
    first, blueprint = loaded[0]
    if first.embedder.takes_pixels:
        raise InputError(f"{board.folder} was trained on pixels, so it cannot take feature files.")
    slides = load_slides(
        Path(folder).expanduser(),
        store_cache(board.folder.parent.parent),
        blueprint.pitch,
        own_pitch=board.info.cohort.own_pitch,
        encoder=encoder,
        drop=drop,
    )
    if not (slides.encoder or entrant.features):  # Where the files are silent, the name counts.
        slides = replace(slides, encoder=name or None)
    checks.check_features(slides, board, entrant, folder, encoder)
    checks.check_coordinates(slides, first, blueprint, folder)
    checks.warn_of_training_slides(slides, board, trials)

    models, task = [(model.to(target), own.task) for model, own in loaded], blueprint.task
    loader, bags = Loader(slides.store, Lane(target)), np.arange(len(slides.ids))
    passes, tiles = [], dict[str, pd.DataFrame]()
    with hardware.repeatable(target, torch.get_num_threads()):
        for each in draw(slides.store, bags, 0, np.random.default_rng(0), _PASS_TILES):
            outputs = [infer(*model, loader, [each], "fp32", tile_scores=True) for model in models]
            own = [task.predict(o.logits) for (_, task), o in zip(models, outputs, strict=True)]
            passes.append(np.mean(own, axis=0))
            if columns := _tile_columns(outputs, task.tile_columns):
                tiles |= _by_slide(columns, each, slides)
    predictions = np.vstack(passes)
    table = task.decision_columns(predictions) | task.prediction_columns(predictions)
    return Prediction(
        pd.DataFrame({"slide": slides.ids} | table),
        tiles,
        slides,
        dict(zip(slides.ids, map(task.prediction_text, predictions), strict=True)),
        first.pooler.prototype_names(task.tile_columns),
    )


def _tile_columns(outputs: Sequence[Inference], classes: Sequence[str]) -> dict[str, np.ndarray]:
    scored = [output.scores for output in outputs if output.scores is not None]
    if not scored:
        return {}
    scores = np.mean(scored, axis=0)
    names = ["score"] if scores.ndim == 1 else [f"score_{name}" for name in classes]
    columns = dict(zip(names, scores.reshape(len(scores), -1).T, strict=True))
    # Two models number their prototypes differently, so these cannot be averaged.
    return columns | (outputs[0].tile_extras if len(outputs) == 1 else {})


def _by_slide(
    columns: Mapping[str, np.ndarray], each: Draw, slides: Slides
) -> Iterator[tuple[str, pd.DataFrame]]:
    for bag, rows in zip(each.bags, each.rows, strict=True):
        placement = slides.placement(slides.ids[bag])
        place = dict(zip("xy", placement.coords.T, strict=True)) if placement else {}
        own = {name: column[rows - each.rows[0][0]] for name, column in columns.items()}
        yield slides.ids[bag], pd.DataFrame(place | own)
