"""A hash of a plugin's code, so that an edit reruns its trials and no others."""

import ast
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path

import cloudpickle

from bench.protocol.hashing import checksum, digest
from milzoo.files import stamp
from milzoo.pooler import Pooler
from milzoo.ported import RegisteredModel
from milzoo.registry import Origin, is_built_in, list_poolers, origins, pooler_class
from milzoo.tracebacks import is_installed

_digests: dict[tuple[type[Pooler], str], str] = {}
_stamps: dict[type[Pooler], dict[Path, tuple[int, int] | None]] = {}
_imported: dict[str, tuple[object, tuple[int, int]]] = {}
_EDITED = "\n# This process imported an older version."


def is_importable(cls: type[Pooler]) -> bool:
    """Whether another process gets `cls` by importing its file."""
    return cls.__module__ != "__main__" and _file(cls) is not None


def plugin_digest(cls: type[Pooler], options: Mapping[str, object]) -> str:
    """Covers a plugin's module, the user's modules that it imports, the numbers among the globals
    that they use, the plugins that it builds by name, and the user's modules that define the
    layers of a registered model. A built-in pooler has none.

    Comments, docstrings and layout do not count, nor do unrelated poolers in the same file. An
    imported class is hashed once, since later edits on disk do not reach it.
    """
    if is_built_in(cls):
        return ""
    key = cls, digest(options)
    if key not in _digests or not is_importable(cls):
        texts = [value for value in options.values() if isinstance(value, str)]
        sources, pending = {}, [cls]
        while pending:
            if (each := pending.pop()) not in sources:
                sources[each], named = _sources(each, texts)
                sources[each] |= _layer_sources(each, options if each is cls else {})
                pending += [other for other in named if not is_built_in(other)]
        _digests[key] = digest([(c.__qualname__, code) for c, code in sources.items()])
    return _digests[key]


def has_code(cls: type[Pooler], options: Mapping[str, object], source: str) -> bool:
    """Whether a worker has the code for which the main process got the digest `source`."""
    if is_importable(cls):
        return plugin_digest(cls, options) == source
    # A notebook's code travels with the trial, but the modules that it imports do not.
    return not any(text.endswith(_EDITED) for text in _layer_sources(cls, options).values())


def edited_files(cls: type[Pooler]) -> list[Path]:
    """Those of a pooler's files that have changed since this process imported it."""
    origin = origins[cls]
    then = _stamps.get(cls, {}) | ({origin.file: origin.stamp} if origin.file else {})
    return [file for file, old in then.items() if stamp(file) != old]


def _sources(cls: type[Pooler], texts: Iterable[str]) -> tuple[dict[str, str], list[type[Pooler]]]:
    """The code of each module that `cls` rests on, and the poolers that it may build by name."""
    if not (file := _file(cls)):  # A notebook's or a closure's code lives in memory alone.
        return {"": checksum(cloudpickle.dumps(cls))}, []
    sources, named = {}, []
    for module, path, code in _reachable(cls.__module__, file, cls.__qualname__):
        sources[module] = code.text + _EDITED * _was_edited(cls, module, path)
        if module == cls.__module__:  # It may read a constant from a file, or set it anew.
            sources[module] += repr(
                _numbers(list(map(vars(sys.modules[module]).get, code.globals)))
            )
        if code.creates:
            names = (text.partition(":")[0] for text in [*code.strings, *texts])
            named += [pooler_class(name) for name in names if name in list_poolers()]
    return sources, named


def _layer_sources(cls: type[Pooler], options: Mapping[str, object]) -> dict[str, str]:
    """The code of a registered model's layers, which no import in a file need lead to."""
    if not issubclass(cls, RegisteredModel):
        return {}
    sources = {}
    for module, file in cls.layer_files(options).items():
        if not is_installed(file) and file != _file(cls):
            for name, path, code in _reachable(module, file, None):
                sources[f"layers of {name}"] = code.text + _EDITED * _was_edited(cls, name, path)
    return sources


def _was_edited(cls: type[Pooler], module: str, file: Path) -> bool:
    """Note one of a pooler's files, and say whether this process holds an older version of it."""
    then = stamp(file)
    if spec := getattr(sys.modules.get(module), "__spec__", None):  # Reloading makes a new one.
        if module not in _imported or _imported[module][0] is not spec:
            _imported[module] = spec, then
        then = _imported[module][1]
    _stamps.setdefault(cls, {}).setdefault(file, then)
    return then != stamp(file)


def _numbers(value: object) -> list[float]:
    """Those in a value and its containers. Text is left out, as it often names this machine."""
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return [number for item in items for number in _numbers(item)]
    return [value] if isinstance(value, int | float) else []


def _reachable(start: str, file: Path, pooler: str | None) -> Iterator[tuple[str, Path, "_Code"]]:
    """The module of `pooler`, and the user's modules that it imports, each once."""
    pending, seen = [(start, file)], set()
    while pending:
        module, path = pending.pop()
        if module in seen:
            continue
        seen.add(module)
        code = _read(path, stamp(path), pooler if path == file else None)
        yield module, path, code
        package = module if path.name == "__init__.py" else module.rpartition(".")[0]
        for name in (name for name in code.imports if package or not name.startswith(".")):
            name = resolve_name(name, package)
            if found := _own_module(name, start.partition(".")[0]):
                pending.append((name, found))


def _file(cls: type[Pooler]) -> Path | None:
    return None if "<locals>" in cls.__qualname__ else Origin.of(cls).file


@dataclass
class _Code:
    """`globals` are the names that its functions use. `creates`: it calls `create_pooler`."""

    text: str = ""
    imports: list[str] = field(default_factory=list)
    strings: list[str] = field(default_factory=list)
    globals: list[str] = field(default_factory=list)
    creates: bool = False


@cache
def _read(path: Path, _stamp: object, pooler: str | None) -> _Code:
    """A module's code. If it is `pooler`'s home, without the poolers that it has no use for."""
    tree, code = ast.parse(path.read_bytes()), _Code()
    if pooler is not None:
        tree = _without_other_poolers(tree.body, pooler)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.FunctionDef | ast.ClassDef):
            node.body = [line for line in node.body if not _is_inert(line)]
        match node:
            case ast.FunctionDef() | ast.Lambda():
                code.globals += [name.id for name in ast.walk(node) if isinstance(name, ast.Name)]
            case ast.Import(names):
                code.imports += [alias.name for alias in names]
            case ast.ImportFrom(module, names, level):  # Each name may be a module too.
                parent = f"{module}." if module else ""
                code.imports += ["." * level + (module or "")]
                code.imports += ["." * level + parent + alias.name for alias in names]
            case ast.Constant(str(text)):
                code.strings.append(text)
            case ast.Call(ast.Name("create_pooler") | ast.Attribute(attr="create_pooler")):
                code.creates = True
    code.text = ast.unparse(tree)
    return code


def _is_inert(line: ast.stmt) -> bool:
    match line:
        case ast.Expr(ast.Constant()) | ast.Assign([ast.Name("__version__")], ast.Constant()):
            return True
    return False


def _without_other_poolers(body: list[ast.stmt], own: str) -> ast.Module:
    """Also without the classes and imports that only other registered models use."""
    others: list[ast.stmt] = [node for node in body if _registered_model(node) not in (None, own)]
    while more := [n for n in body if n not in others and _defines(n) & _uses(others) - {own}]:
        others += more
    others += [
        node
        for node in body
        if isinstance(node, ast.FunctionDef | ast.ClassDef)
        and node.name != own
        and any("register_pooler" in ast.unparse(decorator) for decorator in node.decorator_list)
    ]
    while True:
        kept = [node for node in body if node not in others]
        used = _uses(kept)
        if not any(_defines(node) & used for node in others):
            return ast.Module(kept, [])
        others = [node for node in others if not _defines(node) & used]


def _registered_model(line: ast.stmt) -> str | None:
    match line:
        case ast.Expr(
            ast.Call(
                ast.Name("register_model") | ast.Attribute(attr="register_model"),
                [ast.Constant(str(name)), *_],
            )
        ):
            return name
    return None


def _defines(line: ast.stmt) -> set[str]:
    if isinstance(line, ast.Import | ast.ImportFrom):
        return {alias.asname or alias.name.partition(".")[0] for alias in line.names}
    return {line.name} if isinstance(line, ast.FunctionDef | ast.ClassDef) else set()


def _uses(lines: list[ast.stmt]) -> set[str]:
    return {node.id for line in lines for node in ast.walk(line) if isinstance(node, ast.Name)}


@cache
def _own_module(name: str, plugin: str) -> Path | None:
    """The file of a module, found without importing it. `None` for a library, or for milzoo."""
    top, *rest = name.split(".")
    if top in ("milzoo", "bench"):
        return None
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
    for path in candidates:
        if path.suffix == ".py" and path.is_file() and (top == plugin or not is_installed(path)):
            return path
    return None
