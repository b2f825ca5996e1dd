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
    from milzoo.slides.prepare import Outcome
    from milzoo.slides.settings import Preparation

# Each flag sets the key of the same name in `Preparation`, which has the defaults.
SETTINGS: dict[str, dict[str, Any]] = {
    "encoder": {
        "metavar": "TIMM_NAME",
        "help": "or hf-hub:OWNER/NAME, or local-dir:FOLDER (default: resnet18.a1_in1k)",
    },
    "weights": {"metavar": "FILE", "type": Path, "help": "your own weights for that encoder"},
    "tile": {"metavar": "PX", "type": int, "help": "a tile's side (default: 224)"},
    "magnification": {"metavar": "X", "type": float, "help": "default: 10, about 1 micron a pixel"},
    "overlap": {"metavar": "PX", "type": int, "help": "shared with the next tile (default: 0)"},
    "min_tissue": {"metavar": "SHARE", "type": float, "help": "of a kept tile (default: 0.2)"},
    "mpp": {"metavar": "M", "type": float, "help": "microns per pixel of slides that state none"},
    "mpp_table": {"metavar": "TABLE", "type": Path, "help": "slide_id, mpp: overrules the slides"},
    "encoder_options": {"metavar": "KEY=VALUE,...", "help": "for timm.create_model"},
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
    from milzoo.errors import InputError
    from milzoo.slides.prepare import EXTENSIONS, find_slides

    place: Path = arguments.slides
    if not (found := [place] if place.is_file() else find_slides(place)):
        raise InputError(f"Found no slides in {place} (.{', .'.join(EXTENSIONS)}).")
    return found


def preparation(arguments: Namespace, defaults: dict[str, Any]) -> Preparation:
    from bench.protocol.settings import validated
    from milzoo.data.source import located
    from milzoo.options import parse_spec
    from milzoo.slides.settings import Preparation

    given = {key: value for key in SETTINGS if (value := getattr(arguments, key)) is not None}
    if "encoder_options" in given:
        given["encoder_options"] = parse_spec(f"--encoder-options:{arguments.encoder_options}")[1]
    return located(validated(Preparation, defaults | given), Path())


def execute(arguments: Namespace) -> int:
    from bench.output.progress import track
    from milzoo.slides.prepare import prepare_slides, sort_out

    settings, to = preparation(arguments, {}), arguments.to
    every, cluster = slides(arguments), options.slurm(arguments)
    known, left = sort_out(every, to, settings)
    outcomes: Iterable[Outcome] = []
    if left and cluster:
        # Cut from all slides, so that the same command finds its tasks again while they run.
        size, wanted = arguments.chunk or len(every), set(left)
        failed = {outcome.slide for outcome in known if outcome.status == "failed"}
        sound = [slide for slide in every if slide not in failed]
        chunks = [sound[start : start + size] for start in range(0, len(sound), size)]
        work = partial(_prepare_chunk, Path.cwd(), to, settings, cluster.device)
        results = cluster.map(work, [c for c in chunks if wanted.intersection(c)], to / ".slurm")
        outcomes = [outcome for chunk in results for outcome in chunk if outcome.slide in wanted]
    elif left:
        from bench.training.hardware import find_devices

        running = prepare_slides(left, to, settings, str(find_devices(arguments.device)[0]))
        outcomes = track(running, "prepare", len(left), len(known), "slides")
    return summarise(chain(known, outcomes), f"Look at the kept tiles in {to / 'thumbnails'}.")


def summarise(outcomes: Iterable[Outcome], advice: str) -> int:
    """Tell each failure as it comes, then the counts. Returns the exit status."""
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
