"""A hash of the code behind a pooler, so that editing it reruns its trials and no others."""

import ast
import site
import sys
import sysconfig
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import NamedTuple

import cloudpickle

import milzoo
from bench.hashing import checksum, digest
from milzoo.pooler import Pooler
from milzoo.registry import list_poolers, pooler_class

_digests: dict[type[Pooler], str] = {}


def is_importable(cls: type[Pooler]) -> bool:
    """Whether another process gets `cls` by importing its file."""
    return cls.__module__ != "__main__" and _file(cls) is not None


def source_digest(cls: type[Pooler]) -> str:
    """Covers the pooler's module and the project's and plugin's modules that it imports.

    Comments, docstrings, layout and version numbers do not count, nor do unrelated poolers in the
    same file. The hash is taken once: later edits on disk do not reach the imported class.
    """
    if cls not in _digests:
        sources, pending = {}, [cls]
        while pending:
            if (each := pending.pop()) not in sources:
                sources[each], created = _sources(each)
                pending += created
        _digests[cls] = digest([(each.__qualname__, code) for each, code in sources.items()])
    return _digests[cls]


def _sources(cls: type[Pooler]) -> tuple[dict[str, str], list[type[Pooler]]]:
    """The code of each module that `cls` rests on, and the poolers that it builds by name."""
    file, created = _file(cls), []
    if file is None:  # A notebook's or a closure's code lives in memory alone.
        sources = {"": checksum(cloudpickle.dumps(cls))}
        pending = [("milzoo", Path(milzoo.__file__))]
    else:
        sources, pending = {}, [(cls.__module__, file)]
    while pending:
        module, path = pending.pop()
        if module in sources:
            continue
        code = _read(path, cls.__qualname__ if path == file else None)
        sources[module] = code.text
        created += [pooler_class(name) for name in code.created if name in list_poolers()]
        package = module if path.name == "__init__.py" else module.rpartition(".")[0]
        for name in (name for name in code.imports if package or not name.startswith(".")):
            name = resolve_name(name, package)
            if found := _own_module(name, cls.__module__.partition(".")[0]):
                pending.append((name, found))
    return sources, created


def _file(cls: type[Pooler]) -> Path | None:
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    on_disk = file and file.endswith(".py") and "<locals>" not in cls.__qualname__
    return Path(file) if file and on_disk else None


class _Code(NamedTuple):
    text: str
    imports: list[str]
    created: list[str]


@cache
def _read(path: Path, pooler: str | None) -> _Code:
    """A module's code. If it is `pooler`'s home, without the poolers that it has no use for."""
    tree = ast.parse(path.read_bytes())
    if pooler is not None:
        tree = _without_other_poolers(tree.body, pooler)
    imports, created = [], []
    for node in ast.walk(tree):
        match node:
            case ast.Module() | ast.FunctionDef() | ast.ClassDef():
                node.body = [line for line in node.body if not _is_inert(line)]
            case ast.Import(names):
                imports += [alias.name for alias in names]
            case ast.ImportFrom(module, names, level):  # Each name may be a module too.
                parent = f"{module}." if module else ""
                imports += ["." * level + (module or "")]
                imports += ["." * level + parent + alias.name for alias in names]
            case ast.Call(func, [ast.Constant(str(spec)), *_]) if "create_pooler" in ast.dump(func):
                created.append(spec.partition(":")[0])
    return _Code(ast.unparse(tree), imports, created)


def _is_inert(line: ast.stmt) -> bool:
    match line:
        case ast.Expr(ast.Constant()) | ast.Assign([ast.Name("__version__")], ast.Constant()):
            return True
    return False


def _without_other_poolers(body: list[ast.stmt], own: str) -> ast.Module:
    others = {
        node.name: node
        for node in body
        if isinstance(node, ast.FunctionDef | ast.ClassDef)
        and node.name != own
        and any("register_pooler" in ast.unparse(decorator) for decorator in node.decorator_list)
    }
    while True:
        tree = ast.Module([node for node in body if node not in others.values()], [])
        used = others.keys() & {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        if not used:
            return tree
        others = {name: node for name, node in others.items() if name not in used}


@cache
def _own_module(name: str, plugin: str) -> Path | None:
    """The file of a module, found without importing it. `None` for a third-party library."""
    top, *rest = name.split(".")
    try:
        spec = find_spec(top)
    except ValueError:
        return None
    if spec is None:
        return None
    if folders := spec.submodule_search_locations:
        base = Path(next(iter(folders)), *rest)
        candidates = [base / "__init__.py", base.with_suffix(".py")]
    else:
        candidates = [Path(spec.origin)] if spec.origin and not rest else []
    libraries = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    for path in candidates:
        installed = any(path.is_relative_to(folder) for folder in libraries)
        if path.suffix == ".py" and path.is_file() and (top in ("milzoo", plugin) or not installed):
            return path
    return None
