"""Draw a finished run's tile scores on slides, and write them as GeoJSON for QuPath."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import bench
from bench.cli import options, prepare


def declare(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--run", required=True, metavar="NAME", help="a leaderboard's name or folder"
    )
    parser.add_argument("--pooler", required=True, metavar="SPEC", help="one of its rows")
    prepare.declare_slides(parser)
    parser.add_argument(
        "--features", required=True, metavar="[NAME=]DIR", help="those slides' features"
    )
    parser.add_argument("--to", required=True, type=Path, metavar="DIR", help="gets the maps")
    for part in ("repeat", "fold"):
        parser.add_argument(f"--{part}", type=options.count, default=0, help="default: 0")
    parser.add_argument(
        "--mean", action="store_true", help="average all the row's models, with no prototype map"
    )
    parser.add_argument("--drop", action="store_true", help="leave out unreadable feature files")
    options.declare_same_encoder(parser)
    options.declare_plugins(parser)
    options.declare_out(parser)
    options.declare_device(parser)


def execute(arguments: Namespace) -> int:
    from bench.prediction.heatmaps import Heatmaps
    from milzoo.progress import track
    from milzoo.slides.collection import by_id

    slides = list(by_id(prepare.slides(arguments)).values())
    prediction = bench.predict(
        arguments.run,
        arguments.pooler,
        arguments.features,
        repeat=None if arguments.mean else arguments.repeat,
        fold=None if arguments.mean else arguments.fold,
        plugins=arguments.plugin,
        out=arguments.out,
        device=arguments.device,
        drop=arguments.drop,
        encoder=arguments.encoder,
    )
    heatmaps = Heatmaps(prediction)
    outcomes = track(heatmaps.write(slides, arguments.to), "heatmap", len(slides), unit="slides")
    return prepare.summarise(outcomes, f"The maps are in {arguments.to}.")
