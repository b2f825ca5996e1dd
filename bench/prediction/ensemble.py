"""Applying a finished run's models to new slides."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from bench.experiment import store_cache
from bench.leaderboard.board import Board, find_board
from bench.output import markup
from bench.protocol.entrants import Entrant
from bench.protocol.plugins import load_plugin
from bench.training import hardware
from bench.training.batches import Draw, Loader, draw
from bench.training.inference import Inference, infer
from bench.trials.records import Records
from bench.trials.weights import load_model
from milzoo.data.load import Slides, load_slides
from milzoo.errors import InputError, counted, some, unknown
from milzoo.files import write_file
from milzoo.layers.pixels import Pixels

_PASS_TILES = 4096
"""Small slides go through a model together, as many as stay in a CPU's cache."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prediction:
    """
    Attributes:
        slides: A line for each slide: `slide`, `prediction`, and `p_<class>` for each class.
        tiles: For each slide, if the pooler scores tiles, a line for each row of its feature file:
            `x` and `y` as that file has them, `score` or `score_<class>`, and for a single model
            whatever else its pooler says of each tile, such as Flow-MIL's `prototype`.
        source: The slides as they were read.
    """

    slides: pd.DataFrame
    tiles: dict[str, pd.DataFrame]
    source: Slides

    def write(self, folder: Path) -> None:
        """Write `predictions.csv`, and `tiles/<slide>.csv`."""
        for slide, table in self.tiles.items():
            write_file(folder / "tiles" / f"{slide}.csv", markup.csv(table))
        write_file(folder / "predictions.csv", markup.csv(self.slides))


def predict(
    run: str | Path,
    pooler: str,
    features: str | Path,
    *,
    repeat: int | None = None,
    fold: int | None = None,
    plugins: Sequence[str | Path] = (),
    out: str | Path = ".",
    device: str = "auto",
    drop: bool = False,
) -> Prediction:
    """Class probabilities and tile scores of whole slides, averaged over a row's models.

    Args:
        run: A leaderboard's name under `out`, or its folder.
        pooler: One of its rows.
        features: A folder with a feature file per slide, from the encoder that the run used.
        repeat: Use this repeat's models only. `fold` likewise.
        drop: Leave out unreadable slides, where the default is to stop.
    """
    for plugin in plugins:
        load_plugin(plugin)
    board, entrant = Board.read(find_board(run, Path(out))), Entrant.parse(pooler)
    target = hardware.find_devices(device)[0]
    loaded = [load_model(path) for path in _weights(board, entrant, repeat, fold)]
    models, blueprint = [model.to(target) for model, _ in loaded], loaded[0][1]
    if any(isinstance(layer, Pixels) for layer in models[0].modules()):
        raise InputError(f"{board.folder} was trained on pixels, so it cannot take feature files.")
    cache = store_cache(board.folder.parent.parent)
    own_pitch = board.info.cohort.own_pitch
    slides = load_slides(Path(features), cache, blueprint.pitch, own_pitch=own_pitch, drop=drop)
    _check(slides, board, entrant, blueprint.in_features, features)

    loader, classes = Loader(slides.store, target), blueprint.classes
    bags, probabilities, tiles = np.arange(len(slides.ids)), [], dict[str, pd.DataFrame]()
    with hardware.repeatable(target, torch.get_num_threads()):
        for each in draw(slides.store, bags, 0, np.random.default_rng(0), _PASS_TILES):
            outputs = [infer(model, loader, [each], "fp32", tile_scores=True) for model in models]
            probabilities.append(np.mean([output.probabilities for output in outputs], axis=0))
            if columns := _tile_columns(outputs, classes):
                tiles |= _by_slide(columns, each, slides)
    table = pd.DataFrame(np.vstack(probabilities), columns=[f"p_{name}" for name in classes])
    table.insert(0, "prediction", np.array(classes)[table.to_numpy().argmax(1)])
    table.insert(0, "slide", slides.ids)
    return Prediction(table, tiles, slides)


def _weights(
    board: Board, entrant: Entrant, repeat: int | None, fold: int | None
) -> Iterator[Path]:
    if entrant.label not in board.info.rows:
        raise unknown(f"row of {board.folder}", entrant.label, board.info.rows)
    if entrant.shuffle_coords:
        raise InputError(f"'{entrant.label}' is a control, and is not meant for new slides.")
    trials = board.trials[(board.trials.pooler == entrant.label) & (board.trials.status == "ok")]
    for column, wanted in [("repeat", repeat), ("fold", fold)]:
        trials = trials if wanted is None else trials[trials[column] == wanted]
    if trials.empty:
        raise InputError(f"{board.folder} has no such finished trial of '{entrant.label}'.")
    records = Records(board.run_folder)
    for key in trials.key:
        path = records.weights_file(key)
        if records.finished(key, warn=False) is None:
            raise InputError(
                f"{path} is missing or damaged. Run '{entrant.label}' again on this machine."
            )
        yield path


def _check(slides: Slides, board: Board, entrant: Entrant, width: int, folder: str | Path) -> None:
    trained_on = board.info.cohort.encoder
    if slides.store.width != width:
        raise InputError(
            f"The features in {folder} are {slides.store.width} wide, and the models take {width}. "
            f"Use the run's encoder ({trained_on or 'not stated'})."
        )
    if entrant.cls.needs_coords and slides.store.coords is None:
        raise InputError(f"'{entrant.label}' needs tile coordinates, and {folder} has none.")
    for note in slides.notes:
        log.warning(note)
    if slides.encoder and trained_on and slides.encoder != trained_on:
        log.warning("These features are from %s, the run's from %s.", slides.encoder, trained_on)
    if (splits := board.run_folder / "splits.csv").exists():
        known = pd.read_csv(splits, converters={"bag": markup.from_csv}).query("part != 'test'")
        if seen := sorted(set(known.bag) & set(slides.ids)):
            log.warning(
                "The run trained on %s of these (%s), so their predictions are no test.",
                *(counted(len(seen), "slide"), some(seen)),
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
