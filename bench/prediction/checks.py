"""Whether a run's models may be applied to some features, and which models those are."""

import logging
import shlex
from dataclasses import replace
from pathlib import Path

import pandas as pd

from bench.leaderboard.board import Board, find_board
from bench.leaderboard.naming import superseded_by
from bench.output import markup
from bench.protocol.entrants import Entrant
from bench.trials.records import Records
from bench.trials.weights import Blueprint
from milzoo.data.ids import barcode
from milzoo.data.load import Slides
from milzoo.data.made_with import encoder_key
from milzoo.errors import InputError, counted, some, unknown
from milzoo.model import Model
from milzoo.options import parse_spec
from milzoo.registry import list_poolers

log = logging.getLogger(__name__)


def current_board(run: str | Path, out: Path) -> Board:
    """A board that a later run has superseded is taken only by its folder, and not by its name."""
    board = Board.read(find_board(run, out))
    if str(run) == board.folder.name and (later := superseded_by(board)):
        raise InputError(
            f"'{run}' was later run on other data, such as corrected labels, and that run is "
            f"called '{later}'. Give --run {shlex.quote(later)}, or for the older models their "
            f"folder: --run {shlex.quote(str(board.folder))}."
        )
    return board


def row_of(board: Board, pooler: str, features: str) -> Entrant:
    """`features` is the name of an encoder, which matters only on a board that has several."""
    info, name = board.info, parse_spec(pooler)[0]
    on_board = {parse_spec(info.label(row))[0] for row in info.rows}
    if name not in list_poolers() and name in on_board:
        flags = shlex.join(word for plugin in info.plugins for word in ("--plugin", plugin))
        advice = f"Add {flags}, as the run did" if flags else "Name its file with --plugin"
        raise InputError(f"'{name}' is a plugin, which is not loaded. {advice}.")
    if info.cohort.encoders and features not in info.cohort.encoders:
        raise InputError(
            f"{board.folder} has the encoders {some(info.cohort.encoders, 20)}. Say which made the "
            f"features, as in --features {next(iter(info.cohort.encoders))}=DIR."
        )
    entrant = replace(Entrant.parse(pooler), features=features if info.cohort.encoders else "")
    if entrant.row not in info.rows:
        raise unknown(f"row of {board.folder}", entrant.row, info.rows)
    if entrant.shuffle_coords:
        raise InputError(f"'{entrant.label}' is a control, and is not meant for new slides.")
    return entrant


def finished_trials(
    board: Board, entrant: Entrant, repeat: int | None, fold: int | None
) -> pd.DataFrame:
    trials = board.trials[(board.trials.pooler == entrant.row) & (board.trials.status == "ok")]
    for column, wanted in [("repeat", repeat), ("fold", fold)]:
        trials = trials if wanted is None else trials[trials[column] == wanted]
    if trials.empty:
        raise InputError(f"{board.folder} has no such finished trial of '{entrant.row}'.")
    records = Records(board.run_folder)
    for key in trials.key:
        if records.finished(key, warn=False) is None:
            raise InputError(
                f"{records.weights_file(key)} is missing or damaged. "
                f"Run '{entrant.label}' again on this machine."
            )
    return trials


def check_features(
    slides: Slides, board: Board, entrant: Entrant, folder: str, encoder: str | None
) -> None:
    """`encoder` is the user's word for what made the slides' features, which overrules theirs."""
    trained = board.info.cohort.encoders.get(entrant.features, board.info.cohort)
    if slides.store.width != trained.width:
        raise InputError(
            f"The features in {folder} are {slides.store.width} wide, and the models take "
            f"{trained.width}. Use the run's encoder ({trained.encoder or 'not stated'})."
        )
    names = {
        encoder_key(name) for name in (trained.encoder, trained.made_with.get("encoder")) if name
    }
    if slides.encoder and names and encoder_key(slides.encoder) not in names:
        same = "" if encoder else f" If that is the same one, add --encoder {trained.encoder}."
        raise InputError(
            f"The features in {folder} are from the encoder {slides.encoder}, and the models were "
            f"trained on {trained.encoder}. Make them with the run's encoder.{same}"
        )
    for what in sorted((slides.made_with.keys() & trained.made_with.keys()) - {"encoder"}):
        if slides.made_with[what] != trained.made_with[what]:
            raise InputError(
                f"The features in {folder} were made with the {what} {slides.made_with[what]}, and "
                f"the run's with {trained.made_with[what]}. Make them as the run's were."
            )
    for note in slides.notes:
        log.warning("%s", note)


def check_coordinates(slides: Slides, model: Model, blueprint: Blueprint, folder: str) -> None:
    """A pooler that can do without coordinates may still be another model without them."""
    example, has_coords = blueprint.example, slides.store.coords is not None
    if model.pooler.needs_coords and not has_coords:
        raise InputError(f"'{blueprint.pooler}' needs tile coordinates, and {folder} has none.")
    if example and (example.pitch is not None) != has_coords:
        other = example.model_copy(update={"pitch": 256 if has_coords else None})
        if not other.is_repeated_by(model, blueprint.in_features):
            had, has = ("without", "has them") if has_coords else ("with", "has none")
            raise InputError(
                f"'{blueprint.pooler}' was trained {had} tile coordinates, which change its "
                f"result, and {folder} {has}."
            )


def warn_of_training_slides(slides: Slides, board: Board, trials: pd.DataFrame) -> None:
    """Name the slides that these trials trained or validated on, or whose patients they did."""
    if not (board.run_folder / "splits.csv").exists():
        return
    splits = _read(board.run_folder / "splits.csv").merge(trials[["repeat", "fold"]])
    used = splits[splits.part != "test"]
    known, patients = set(used.bag), set(used.patient)
    if (board.run_folder / "slides.csv").exists():
        members = _read(board.run_folder / "slides.csv")
        known |= set(members.slide[members.bag.isin(known)])
    codes = {slide: barcode(slide) for slide in slides.ids}
    if seen := [
        s for s, code in codes.items() if s in known or (code and code.patient in patients)
    ]:
        log.warning(
            "The run trained on %s of these, or on their patients (%s), so their predictions are "
            "no test.",
            *(counted(len(seen), "slide"), some(seen)),
        )


def _read(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, converters=dict.fromkeys(["slide", "bag", "patient"], markup.from_csv))
