"""Apply a finished run's models to new slides."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import bench
from bench.cli import options


def declare(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--run", required=True, metavar="NAME", help="a leaderboard's name or folder"
    )
    parser.add_argument("--pooler", required=True, metavar="SPEC", help="one of its rows")
    parser.add_argument(
        "--features", required=True, metavar="[NAME=]DIR", help="a feature file per slide"
    )
    parser.add_argument("--to", required=True, type=Path, metavar="DIR", help="gets the results")
    parser.add_argument("--repeat", type=options.count, help="default: the mean over all repeats")
    parser.add_argument("--fold", type=options.count, help="default: the mean over all folds")
    parser.add_argument("--drop", action="store_true", help="leave out unreadable slides")
    options.declare_same_encoder(parser)
    options.declare_plugins(parser)
    options.declare_out(parser)
    options.declare_device(parser)


def execute(arguments: Namespace) -> int:
    prediction = bench.predict(
        arguments.run,
        arguments.pooler,
        arguments.features,
        repeat=arguments.repeat,
        fold=arguments.fold,
        plugins=arguments.plugin,
        out=arguments.out,
        device=arguments.device,
        drop=arguments.drop,
        encoder=arguments.encoder,
    )
    prediction.write(arguments.to)
    print(f"{len(prediction.slides):,} slides predicted: {arguments.to / 'predictions.csv'}")
    return 0
