"""An import hook that shortens the start-up and exit of a command. Using ltta as a library does not install it.

Lightning imports TorchDynamo, Triton and all of torchmetrics, which imports the optional dependencies of every metric.
Python defers an import statement until its name is first used if the importing module lists the imported one in
`__lazy_modules__` (PEP 810). The hook sets that attribute on the modules named here. `sys.set_lazy_imports` would not
do: its filter cannot tell a `lazy import` from a plain one, so it would change the meaning of one of them everywhere.

If a later release of a library renames one of these modules, its entry has no effect. tests/utils/test_startup.py
detects that.
"""

import atexit
import gc
import io
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any, override

lazy import torch


@cache
def install_import_hook() -> None:
    """Speed up the later imports of torch, Lightning and torchmetrics in this process."""
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder())
    # Exit handlers run in reverse order, so this one follows those of the libraries.
    atexit.register(_skip_final_collections)


def _skip_final_collections() -> None:
    """Save the interpreter's collections at exit, over half a second, unless an object needs to be finalized."""
    gc.unfreeze()
    # Triton's extension module would print each object that was not freed.
    if "triton" not in sys.modules and not _has_open_file():
        gc.freeze()


def _has_open_file() -> bool:
    """Return whether a file, such as a custom callback's, is open for writing. The standard streams do not count."""
    standard_files = [getattr(stream, "buffer", None) for stream in (sys.__stdout__, sys.__stderr__)]
    files = (item for item in gc.get_objects() if type(item) is io.BufferedWriter or type(item) is io.BufferedRandom)
    return any(file.raw is not None and not file.closed and file not in standard_files for file in files)


@dataclass(frozen=True)
class _Glob:
    """Contains the module names that match `pattern`."""

    pattern: str

    def __contains__(self, module_name: str) -> bool:
        return fnmatchcase(module_name, self.pattern)


class _OptimizedModuleMeta(type):
    @override
    def __instancecheck__(cls, instance: object) -> bool:
        dynamo = sys.modules.get("torch._dynamo")
        return dynamo is not None and isinstance(instance, dynamo.OptimizedModule)


class _OptimizedModule(metaclass=_OptimizedModuleMeta):
    """Replaces the class of `torch.compile`'s results in `isinstance`. None exists before TorchDynamo is imported."""


@contextmanager
def _pause_garbage_collection(_module: ModuleType) -> Iterator[None]:
    """Exclude the many long-lived objects of a large package from collections, during its import and afterwards."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def _skip_scipy_alias(_module: ModuleType) -> Iterator[None]:
    """Hide SciPy from torchmetrics' `__init__`, which imports `scipy.signal` only to add an unused alias."""
    hides_scipy = "scipy" not in sys.modules
    if hides_scipy:
        sys.modules["scipy"] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        if hides_scipy:
            del sys.modules["scipy"]
    # This package and `torchmetrics.metric` import each other, which works only in this order.
    import_module("torchmetrics.utilities")


@contextmanager
def _skip_compiler_decorators(_module: ModuleType) -> Iterator[None]:
    """Skip `@torch.compiler.disable`, which imports TorchDynamo. No command compiles its `LightningModule`."""
    compiler: Any = torch.compiler
    original_decorator = compiler.disable
    compiler.disable = lambda function=None, **options: function or original_decorator(**options)
    try:
        yield
    finally:
        compiler.disable = original_decorator


@contextmanager
def _replace_optimized_module(module: ModuleType) -> Iterator[None]:
    """Let `Trainer.test` check whether its model is compiled without importing TorchDynamo."""
    yield
    vars(module)["OptimizedModule"] = _OptimizedModule


# Maps importing modules to the modules that they import only for their names. The first match applies. The subpackages
# of torchmetrics stay eager, because a deferred submodule would later replace the function that has the same name.
_LAZY_MODULES_BY_IMPORTER = {
    _Glob("torchmetrics"): _Glob("torchmetrics*"),
    _Glob("torchmetrics.functional"): _Glob("torchmetrics.*"),
    _Glob("torchmetrics.*"): _Glob("torchmetrics.utilities.plot"),
    _Glob("lightning.fabric.wrappers"): _Glob("torch._dynamo"),
    _Glob("lightning.pytorch.utilities.compile"): _Glob("torch._dynamo"),
    _Glob("lightning.pytorch.utilities.model_summary.model_summary"): _Glob("torch.utils.flop_counter"),
}

# Maps modules to the context in which their code runs.
_CONTEXTS_BY_MODULE: Mapping[str, Callable[[ModuleType], AbstractContextManager[None]]] = {
    "torch": _pause_garbage_collection,
    "lightning": _pause_garbage_collection,
    "open_clip": _pause_garbage_collection,
    "torchmetrics": _skip_scipy_alias,
    "lightning.pytorch.trainer.connectors.logger_connector.result": _skip_compiler_decorators,
    "lightning.pytorch.utilities.compile": _replace_optimized_module,
}


class _Finder:
    """Finds modules as `PathFinder` does, and gives those in the two tables a `_Loader`."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _CONTEXTS_BY_MODULE and _get_lazy_modules(name) is None:
            return None
        spec = PathFinder.find_spec(name, path, target)
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return None
        spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(SourceFileLoader):
    @override
    def exec_module(self, module: ModuleType) -> None:
        if lazy_modules := _get_lazy_modules(self.name):
            vars(module)["__lazy_modules__"] = lazy_modules
        with _CONTEXTS_BY_MODULE.get(self.name, nullcontext)(module):
            super().exec_module(module)


def _get_lazy_modules(importer_name: str) -> _Glob | None:
    return next((modules for importer, modules in _LAZY_MODULES_BY_IMPORTER.items() if importer_name in importer), None)
