"""A hash of an external method's code, which tells results of different versions of that code apart."""

import ast
import dis
import inspect
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache, cached_property, partial
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

from ltta.utils.hashing import compute_fingerprint

_LIBRARY_DIRECTORY_NAMES = {"site-packages", "dist-packages"}
# These class attributes are documentation, or change without a change of behavior.
_IGNORED_CLASS_ATTRIBUTES = {"__doc__", "__firstlineno__", "__module__", "__slotnames__", "__annotate_func__"}


@cache
def compute_source_hash(method_class: type) -> str | None:
    """Return the SHA-256 of the code of `method_class`, or None if it is built in.

    For a class in a module, it covers that module and, recursively, the user's modules that it imports. For a class
    in a script, a notebook or a function, it covers the class and the functions, classes and constants that the class
    refers to, so that the rest of the script can change. Comments, docstrings and formatting are ignored.

    The result is cached, so it continues to describe the loaded code after the file is edited.
    """
    package_name = _get_package_name(method_class.__module__)
    if package_name == "ltta":
        return None
    collector = _SourceCollector(package_name)
    description = collector.describe(method_class)
    return compute_fingerprint(description, collector.sources_by_module)


class _SourceCollector:
    """Collects the user's code that an object depends on.

    Args:
        package_name: The method's top-level package, which counts as the user's code even if it is installed.
    """

    def __init__(self, package_name: str) -> None:
        self.sources_by_module: dict[str, str] = {}
        self._package_name = package_name
        self._visited_ids: set[int] = set()

    def describe(self, value: object) -> object:
        """Return a JSON-serializable description of `value`, and collect the modules that it comes from."""
        match value:
            case None | bool() | int() | float() | str() | bytes():
                return repr(value)
            case tuple() | list():
                return [self.describe(item) for item in value]
            case set() | frozenset():
                return sorted(repr(self.describe(item)) for item in value)
            case dict():
                return self.describe(list(value.items()))
            case staticmethod() | classmethod():
                return self.describe(value.__func__)
            case property():
                return self.describe([value.fget, value.fset])
            case cached_property():
                return self.describe(value.func)
            case partial():
                return self.describe([value.func, value.args, value.keywords])
            case CodeType():
                # If a function has a docstring, it is the first constant.
                constants = value.co_consts[1:] if value.co_flags & inspect.CO_HAS_DOCSTRING else value.co_consts
                return self.describe([value.co_code, value.co_names, constants])
            case ModuleType():
                self._collect_module(value.__name__)
                return value.__name__
            case type() | FunctionType():
                return self._describe_definition(value)
            case _ if inspect.isbuiltin(value):
                return value.__name__
            case _ if hasattr(type(value), "tolist"):
                return self.describe(value.tolist())  # type: ignore[attr-defined]
            case _ if _is_interactive(type(value)) and id(value) not in self._visited_ids:
                self._visited_ids.add(id(value))
                return self.describe([type(value), getattr(value, "__dict__", None)])
            case _:
                return self.describe(type(value))

    def _describe_definition(self, definition: type | FunctionType) -> object:
        if id(definition) in self._visited_ids:
            return definition.__name__
        self._visited_ids.add(id(definition))
        if isinstance(definition, FunctionType) and hasattr(definition, "__wrapped__"):
            return self.describe(definition.__wrapped__)
        if not _is_interactive(definition):
            self._collect_module(definition.__module__)
            if "<locals>" not in definition.__qualname__ or definition.__module__ not in self.sources_by_module:
                return definition.__qualname__
        if isinstance(definition, type):
            attributes = {key: item for key, item in vars(definition).items() if key not in _IGNORED_CLASS_ATTRIBUTES}
            return self.describe([definition.__bases__, attributes])

        code = definition.__code__
        namespace = definition.__globals__
        referenced_globals = {name: namespace[name] for name in _iterate_global_names(code) if name in namespace}
        closure_values = [cell.cell_contents for cell in definition.__closure__ or ()]
        defaults = [definition.__defaults__, definition.__kwdefaults__]
        return self.describe([code, defaults, referenced_globals, closure_values])

    def _collect_module(self, module_name: str) -> None:
        """Add the source of `module_name` and of the modules that it imports, if they are the user's code."""
        if module_name in self.sources_by_module:
            return
        spec = self._find_user_module(module_name)
        if spec is None or spec.origin is None:
            return
        tree = ast.parse(Path(spec.origin).read_bytes())
        _remove_docstrings(tree)
        self.sources_by_module[module_name] = ast.unparse(tree)
        for imported_name in _iterate_imported_names(tree, spec.parent or ""):
            self._collect_module(imported_name)

    def _find_user_module(self, module_name: str) -> ModuleSpec | None:
        """Locate a Python source module without importing it. Return None for libraries and ltta itself."""
        package_name, *submodule_names = module_name.split(".")
        if package_name in ("ltta", "__main__") or not package_name:
            return None
        try:
            spec = find_spec(package_name)
        except ValueError:  # The module was created at run time, and has no spec.
            return None
        for submodule_name in submodule_names:
            if spec is None or spec.submodule_search_locations is None:
                return None
            spec = PathFinder.find_spec(f"{spec.name}.{submodule_name}", list(spec.submodule_search_locations))
        if spec is None or spec.origin is None or not spec.origin.endswith(".py"):
            return None
        if package_name != self._package_name and _is_library_path(Path(spec.origin)):
            return None
        return spec


def _get_package_name(module_name: str) -> str:
    return module_name.partition(".")[0]


def _is_interactive(definition: type | FunctionType) -> bool:
    """Return whether `definition` comes from a script, a notebook or `exec`, rather than an importable module."""
    # A spawned worker process imports the script as `__mp_main__`.
    if definition.__module__ in ("__main__", "__mp_main__"):
        return True
    return getattr(sys.modules.get(definition.__module__), "__spec__", None) is None


def _is_library_path(path: Path) -> bool:
    return not _LIBRARY_DIRECTORY_NAMES.isdisjoint(path.parts) or path.is_relative_to(sysconfig.get_path("stdlib"))


def _iterate_global_names(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_global_names(constant)


def _iterate_imported_names(tree: ast.Module, package: str) -> Iterator[str]:
    """Yield the names that may be modules in the import statements of `tree`, a module of `package`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or node.level == 0):
            module_name = resolve_name("." * node.level + (node.module or ""), package)
            yield module_name
            yield from (f"{module_name}.{alias.name}" for alias in node.names)


def _remove_docstrings(tree: ast.Module) -> None:
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
