"""A hash of the code behind a pooler, so that editing it reruns its trials and no others."""

import ast
import site
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path

import cloudpickle

from bench.hashing import checksum, digest
from milzoo.pooler import Pooler
from milzoo.registry import list_poolers, pooler_class

_Definition = ast.FunctionDef | ast.ClassDef


def is_importable(cls: type[Pooler]) -> bool:
    """Whether another process gets `cls` by importing its file."""
    return cls.__module__ != "__main__" and _file(cls) is not None


@cache
def source_digest(cls: type[Pooler]) -> str:
    """Covers the pooler's module and the project's and plugin's modules that it imports.

    Comments, docstrings and layout do not count, nor do unrelated poolers in the same file.
    """
    file = _file(cls)
    if file is None:  # A notebook's or a closure's code lives in memory alone.
        sources = {"": checksum(cloudpickle.dumps(cls))}
        pending = [("milzoo", Path(sys.modules["milzoo"].__file__ or ""))]
    else:
        sources, pending = {}, [(cls.__module__, file)]
    while pending:
        module, path = pending.pop()
        if module in sources:
            continue
        tree = _without_other_poolers(path, cls.__qualname__) if path == file else _parse(path)
        sources[module] = ast.unparse(tree)
        sources |= {f":{name}": source_digest(other) for name, other in _created(tree, cls)}
        package = module if path.name == "__init__.py" else module.rpartition(".")[0]
        for name in _imports(tree, package):
            if found := _own_module(name, cls.__module__.partition(".")[0]):
                pending.append((name, found))
    return digest(cls.__qualname__, sources)


def _file(cls: type[Pooler]) -> Path | None:
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    on_disk = file and file.endswith(".py") and "<locals>" not in cls.__qualname__
    return Path(file) if file and on_disk else None


@cache
def _parse(path: Path) -> ast.Module:
    tree = ast.parse(path.read_bytes())
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | _Definition):
            node.body = [
                line
                for line in node.body
                if not (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))
            ]
    return tree


def _without_other_poolers(path: Path, own: str) -> ast.Module:
    body = _parse(path).body
    others = {
        node.name: node
        for node in body
        if isinstance(node, _Definition)
        and node.name != own
        and any("register_pooler" in ast.unparse(decorator) for decorator in node.decorator_list)
    }
    while True:
        tree = ast.Module([node for node in body if node not in others.values()], [])
        used = others.keys() & {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        if not used:
            return tree
        others = {name: node for name, node in others.items() if name not in used}


def _imports(tree: ast.Module, package: str) -> Iterator[str]:
    """Every name that may be an imported module, those inside functions included."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def _created(tree: ast.Module, cls: type[Pooler]) -> Iterator[tuple[str, type[Pooler]]]:
    """The poolers of other modules that this one builds by name."""
    for node in ast.walk(tree):
        match node:
            case ast.Call(func, [ast.Constant(str(spec)), *_]) if "create_pooler" in ast.dump(func):
                name = spec.partition(":")[0]
                if name in list_poolers() and pooler_class(name) is not cls:
                    yield name, pooler_class(name)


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
