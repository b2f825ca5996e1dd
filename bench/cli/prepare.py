"""Turn a folder of whole slides into feature files."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import chdir
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bench.cli import TRIALS_FAILED, options

if TYPE_CHECKING:
    from milzoo.slides.outcome import Outcome
    from milzoo.slides.settings import Preparation

# Each flag sets the key of the same name in `Preparation`, which has the defaults.
SETTINGS: dict[str, dict[str, Any]] = {
    "encoder": {
        "metavar": "NAME",
        "help": "a preset such as uni, uni2-h, virchow2 or h-optimus-1; a timm name; "
        "hf-hub:OWNER/NAME; or local-dir:FOLDER (default: resnet18.a1_in1k)",
    },
    "weights": {"metavar": "FILE", "type": Path, "help": "your own weights for that encoder"},
    "normalisation": {
        "metavar": "NAME",
        "help": "that --weights need: imagenet, half, or three means and three standard deviations",
    },
    "tile": {"metavar": "PX", "type": int, "help": "a tile's side (default: 224, or the preset's)"},
    "magnification": {"metavar": "X", "type": float, "help": "default: 10, or the preset's"},
    "overlap": {"metavar": "PX", "type": int, "help": "shared with the next tile (default: 0)"},
    "min_tissue": {"metavar": "SHARE", "type": float, "help": "of a kept tile (default: 0.2)"},
    "min_colour": {"metavar": "N", "type": int, "help": "lower for faded stain (default: 14)"},
    "mpp": {"metavar": "M", "type": float, "help": "microns per pixel of slides that state none"},
    "mpp_table": {"metavar": "TABLE", "type": Path, "help": "slide_id, mpp: overrules the slides"},
    "encoder_options": {"metavar": "KEY=VALUE,...", "help": "keywords from the model card"},
    "precision": {"choices": ["auto", "fp32", "bf16"], "help": "auto: bf16 where it is fast"},
}


def declare(parser: ArgumentParser) -> None:
    declare_slides(parser)
    parser.add_argument("--to", required=True, type=Path, metavar="DIR", help="gets the features")
    options.declare_flags(parser.add_argument_group("tiles and encoder"), SETTINGS)
    options.declare_device(parser)
    options.declare_slurm(parser)
    parser.add_argument(
        "--chunk", type=options.count, default=20, metavar="N", help="slides in each SLURM task"
    )


def declare_slides(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--slides", required=True, type=Path, metavar="DIR", help="slides at any depth, or one file"
    )


def slides(arguments: Namespace) -> list[Path]:
    from bench.output.terminal import say
    from milzoo.errors import InputError
    from milzoo.slides.formats import EXTENSIONS, search_slides

    place: Path = arguments.slides
    if place.is_file():
        return [place]
    found = search_slides(place)
    if not found.slides:
        kinds = ", .".join(EXTENSIONS)
        raise InputError(f"Found no slides in {place} (.{kinds}). {found.skipped_note()}".strip())
    if found.skipped:
        say(found.skipped_note(), "yellow")
    return found.slides


def preparation(arguments: Namespace, defaults: dict[str, Any]) -> Preparation:
    from bench.protocol.settings import validated
    from milzoo.data.source import located
    from milzoo.options import parse_spec
    from milzoo.slides.settings import Preparation

    given = {key: value for key in SETTINGS if (value := getattr(arguments, key)) is not None}
    if "encoder_options" in given:
        given["encoder_options"] = parse_spec(f"--encoder-options:{arguments.encoder_options}")[1]
    return located(validated(Preparation, defaults | given), Path())


def device(arguments: Namespace) -> str:
    """`cpu`, `cuda:N`, or `cuda` for every GPU."""
    from bench.training.hardware import find_devices

    found = find_devices(arguments.device)
    return "cuda" if len(found) > 1 else str(found[0])


def execute(arguments: Namespace) -> int:
    from milzoo.progress import track
    from milzoo.slides.prepare import check_slides, prepare_slides

    settings, to = preparation(arguments, {}), arguments.to
    every, cluster = slides(arguments), options.slurm(arguments)
    known, left = check_slides(every, to, settings)
    outcomes: Iterable[Outcome] = []
    if left and cluster:
        # The chunks include finished slides, so that a rerun makes the same tasks and finds them.
        size, wanted = arguments.chunk or len(every), set(left)
        failed = {outcome.slide for outcome in known if outcome.status == "failed"}
        sound = [slide for slide in every if slide not in failed]
        chunks = [sound[start : start + size] for start in range(0, len(sound), size)]
        work = partial(_prepare_chunk, Path.cwd(), to, settings, cluster.device)
        results = cluster.map(work, [c for c in chunks if wanted.intersection(c)], to / ".slurm")
        outcomes = [outcome for chunk in results for outcome in chunk if outcome.slide in wanted]
    elif left:
        running = prepare_slides(left, to, settings, device(arguments))
        outcomes = track(running, "prepare", len(left), len(known), "slides")
    return summarise(chain(known, outcomes), f"Look at the kept tiles in {to / 'thumbnails'}.")


def summarise(outcomes: Iterable[Outcome], advice: str) -> int:
    """Print each failure as it comes, then the counts. Returns the exit status."""
    from bench.output.terminal import say

    counts: Counter[str] = Counter()
    for outcome in outcomes:
        counts[outcome.status] += 1
        if outcome.cause:
            say(f"Failed: {outcome.cause}", "red")
    say(f"Slides: {', '.join(f'{n:,} {status}' for status, n in sorted(counts.items()))}. {advice}")
    return TRIALS_FAILED if counts["failed"] else 0


def _prepare_chunk(
    start: Path, to: Path, settings: Preparation, device: str, chunk: Sequence[Path]
) -> list[Outcome]:
    from milzoo.slides.prepare import prepare_slides

    with chdir(start):
        return list(prepare_slides(chunk, to, settings, device))
