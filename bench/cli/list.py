"""List the poolers, the suites and the settings."""

from argparse import ArgumentParser, Namespace

from bench.cli import options


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("what", nargs="?", choices=["poolers", "suites", "settings"])
    options.declare_plugins(parser)


def execute(arguments: Namespace) -> int:
    from bench.output.markup import TextTable
    from bench.output.terminal import show_table
    from bench.protocol.plugins import load_plugin
    from bench.protocol.settings import Settings
    from bench.protocol.suite import list_suites
    from milzoo.options import format_value, option_parameters
    from milzoo.registry import list_poolers, pooler_class

    for plugin in arguments.plugin:
        load_plugin(plugin)
    poolers = []
    for name in list_poolers():
        cls = pooler_class(name)
        defaults = (
            key if p.default is p.empty else f"{key}={format_value(p.default)}"
            for key, p in option_parameters(cls).items()
        )
        summary = (cls.__doc__ or "").strip().partition("\n")[0]
        poolers.append(
            [name, summary + " Needs coordinates." * cls.needs_coords, " ".join(defaults)]
        )
    settings = [[key, format_value(value)] for key, value in Settings().flat().items()]
    tables = {
        "poolers": TextTable(["Pooler", "What it does", "Options"], poolers, text_columns=3),
        "suites": TextTable(
            ["Suite", "What it is"], [[*s] for s in list_suites().items()], text_columns=2
        ),
        "settings": TextTable(["Setting", "Default"], settings, text_columns=2),
    }
    for what in [arguments.what] if arguments.what else ["poolers", "suites"]:
        show_table(tables[what])
    return 0
