"""Packages import only from the layers below them."""

import ast

import pytest

from helpers.files import REPOSITORY_ROOT
from helpers.processes import spawn_cli

LAYERS = [
    "errors",
    "utils",
    "settings",
    "data",
    "cache",
    "encoders",
    "methods",
    "testing",
    "pipeline",
    "callbacks",
    "experiment",
    "evaluation",
    "gla",
    "reporting",
    "hpo",
    "labelling",
    "reviewing",
    "exporting",
    "cli",
]
LAYER_PATHS = {
    path.stem: path
    for path in [*(REPOSITORY_ROOT / "src/ltta").glob("[a-z]*"), REPOSITORY_ROOT / "callbacks"]
    if path.name != "py.typed"
}


def find_imported_layers(source_path):
    module_names = []
    for node in ast.walk(ast.parse(source_path.read_text())):
        if isinstance(node, ast.Import):
            module_names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module_names += [f"{node.module}.{alias.name}" for alias in node.names]
    return {name.split(".")[1] for name in module_names if name.startswith("ltta.")}


def test_every_package_has_a_layer():
    assert sorted(LAYER_PATHS) == sorted(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_layer_imports_only_from_lower_layers(layer):
    path = LAYER_PATHS[layer]
    source_paths = [path] if path.is_file() else list(path.rglob("*.py"))
    higher_layers = set(LAYERS[LAYERS.index(layer) + 1 :])

    violations = {source_path.name: find_imported_layers(source_path) & higher_layers for source_path in source_paths}

    assert source_paths
    assert {name: layers for name, layers in violations.items() if layers} == {}


@pytest.mark.parametrize("arguments", [["--help"], ["label", "--help"], ["run", "method.kk=2"]], ids=" ".join)
def test_help_and_config_errors_do_not_import_torch(arguments):
    output, _ = spawn_cli(*arguments, PYTHONPROFILEIMPORTTIME="1").communicate()

    imported_modules = {line.rpartition("|")[2].strip() for line in output.splitlines()}
    assert "ltta.errors" in imported_modules
    assert "torch" not in imported_modules
