"""Tests of the method registry: options, config directories, stored settings and source hashes."""

import json
import subprocess
import sys
from enum import Enum
from typing import Literal

import pytest
import torch

from ltta.errors import UserError
from ltta.methods.base import Batch, Method, Task
from ltta.methods.ltta import LTTA
from ltta.methods.registry import create_method
from ltta.methods.tda import TDA
from ltta.settings.method import (
    list_methods,
    load_method_settings,
    load_stored_method_settings,
    migrate_method_settings,
    parse_method_settings,
)
from ltta.settings.method_options import inspect_options, validate_options
from ltta.settings.option_types import Count
from ltta.testing import check_method

from helpers.files import read_csv

TASK = Task(text_embeddings=torch.eye(2), logit_scale=100.0)
# The example in docs/adding_a_method.md of the first release.
VERSION_1_SOURCE = """
import torch

from ltta.methods.base import Batch, Method, Task


class Centred(Method):
    def __init__(self, task: Task, strength: float) -> None:
        super().__init__(task)
        self.strength = strength
        self.register_buffer("mean", torch.zeros(self.classes))

    def predict(self, batch: Batch) -> torch.Tensor:
        return self.zero_shot(batch.views[:, 0]) - self.strength * self.mean

    def conclude(self, batch: Batch, logits: torch.Tensor) -> None:
        self.mean.lerp_(self.zero_shot(batch.views[0, 0]), 0.01)
"""
VERSION_1_CONFIG = """
name: centred
target: centred.Centred
views: 1
strength: 0.2
accepts:
  strength: non_negative
"""
SOURCE = VERSION_1_SOURCE.replace("strength: float)", "strength: float = 0.2)")
CONFIG = "name: centred\ntarget: centred.Centred\n"


class Reduction(Enum):
    MEAN = "mean"
    SUM = "sum"


class MyCustomTTA(Method):
    def __init__(
        self,
        task: Task,
        steps: Count,
        mode: Literal["fast", "exact"] = "fast",
        lr: float = 1,
        betas: tuple[float, float] = (0.9, 0.99),
        reduction: Reduction = Reduction.MEAN,
        scale=1,
        copy=False,
        activation=torch.relu,
    ):
        super().__init__(task)
        self.arguments = (steps, mode, lr, betas, reduction, scale, copy, activation)


@pytest.fixture
def write_method(tmp_path, monkeypatch):
    """Return a function that writes a module and its config, as if for a new process."""
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("ltta.settings.method._loaded_methods", {})
    monkeypatch.chdir(tmp_path)
    config_directory = tmp_path / "project/my_configs"
    (config_directory / "method").mkdir(parents=True)

    def unload_modules():
        for name in ("centred", "centred_helpers"):
            sys.modules.pop(name, None)

    def write(source=SOURCE, config=CONFIG, module_directory="project"):
        unload_modules()
        (tmp_path / module_directory / "centred.py").write_text(source)
        (config_directory / "method/centred.yaml").write_text(config)
        return [config_directory]

    yield write
    unload_modules()


@pytest.mark.parametrize("name", list_methods())
def test_packaged_config_has_valid_value_for_each_constructor_parameter(name):
    settings = load_method_settings(name)
    options = inspect_options(settings.get_class(), accepts={})

    validated = validate_options(options, settings.options, mode="json")

    assert json.dumps(validated, sort_keys=True) == json.dumps(settings.options, sort_keys=True)
    assert settings.name == name
    assert load_method_settings(settings.get_class()) == settings
    assert settings.compute_source_hash() is None


def test_defaults_and_mistyped_keys_of_built_in_methods_do_not_import_torch():
    code = """
import sys
from ltta.settings.method import list_methods, load_method_settings
[load_method_settings(name, views=2) for name in list_methods()]
try:
    load_method_settings("ltta", lamda1=2)
except Exception as error:
    print(error, "torch" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", code], text=True)

    assert output.strip() == "Unknown setting 'method.lamda1'. Did you mean 'method.lambda1'? False"


@pytest.mark.parametrize(("name", "overrides"), [("ltta", {"k": 2}), ("tpt", {"steps": True}), ("auto", {"memory": 0})])
def test_built_in_method_rejects_invalid_value(name, overrides):
    with pytest.raises(UserError, match="cannot be"):
        load_method_settings(name, **overrides)


def test_class_stores_options_as_json_and_receives_annotated_types():
    settings = load_method_settings(MyCustomTTA, steps=2, scale=0.5, views=4)

    assert (settings.name, settings.views) == ("my_custom_tta", 4)
    assert settings.options == {
        "steps": 2,
        "mode": "fast",
        "lr": 1.0,
        "betas": [0.9, 0.99],
        "reduction": "mean",
        "scale": 0.5,
        "copy": False,
    }
    assert settings.build(TASK).arguments == (2, "fast", 1.0, (0.9, 0.99), Reduction.MEAN, 0.5, False, torch.relu)
    assert parse_method_settings(settings.to_config()).model_dump() == settings.model_dump()
    assert parse_method_settings(settings.model_dump()).model_dump() == settings.model_dump()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({}, "method.steps is missing"),
        ({"steps": 0}, "method.steps cannot be 0"),
        ({"steps": 1, "lr": True}, "method.lr cannot be True"),
        ({"steps": 1, "lr": float("nan")}, "method.lr cannot be nan"),
        ({"steps": 1, "mode": "slow"}, "method.mode cannot be 'slow'"),
        ({"step": 1}, "Did you mean 'method.steps'"),
        ({"accepts": {"steps": "counts"}}, "Did you mean 'count'"),
        ({"accepts": {"rate": "count"}}, "does not take"),
        ({"templates": ["a photo"]}, "method.templates cannot be 'a photo'"),
    ],
)
def test_class_rejects_invalid_overrides(overrides, message):
    with pytest.raises(UserError, match=message):
        load_method_settings(MyCustomTTA, **overrides)


def test_parameter_must_not_have_name_of_config_key():
    class TakesViews(Method):
        def __init__(self, task, views: int = 4):
            super().__init__(task)

    with pytest.raises(UserError, match="'views', which is a key of every method config"):
        load_method_settings(TakesViews)


def test_subclass_inherits_options_and_inputs_of_built_in_method():
    class Extended(LTTA):
        def __init__(self, task, gamma: float = 0.5, **options):
            super().__init__(task, **options)

    class Sharper(TDA):
        def __init__(self, task, beta: float = 20.0, **options):
            super().__init__(task, beta=beta, **options)

    settings = load_method_settings(Extended, eta=2)

    assert (settings.views, settings.paper) == (16, None)
    assert settings.options == load_method_settings("ltta", eta=2).options | {"gamma": 0.5}
    assert settings.build(TASK).options.eta == 2
    assert load_method_settings(Sharper).options == {"alpha": 4.0, "beta": 20.0}


def test_classes_with_same_import_path_stay_distinct():
    def make_class(value):
        class Constant(Method):
            def predict(self, batch):
                return torch.full((1, 2), value)

        return Constant

    first, second = (load_method_settings(make_class(value)) for value in (1.0, 2.0))

    assert first.with_overrides({"views": 2}).build(TASK).step(Batch(torch.ones(1, 1, 2))).tolist() == [[1, 1]]
    assert first.compute_source_hash() != second.compute_source_hash()


@pytest.mark.parametrize("module_directory", ["project", "project/my_configs", "."])
def test_two_line_config_finds_module_without_pythonpath(module_directory, write_method):
    directories = write_method(module_directory=module_directory)

    method = create_method("centred", TASK, config_directories=directories, strength=0.5)

    assert method.strength == 0.5
    assert set(list_methods(directories)) == {"centred", *list_methods()}


def test_config_supports_defaults_list_and_exponent_notation(write_method):
    directories = write_method(config="defaults: [ltta]\nname: centred\nlr: 1e-3\neta: ${method.lr}\n")

    settings = load_method_settings("centred", config_directories=directories)

    assert settings.options == load_method_settings("ltta", lr=0.001, eta=0.001).options


@pytest.mark.parametrize(
    ("source", "config", "message"),
    [
        (SOURCE, "name: centred\ntarget: absent.Centred", r"Cannot import absent\.Centred.*working directory"),
        (SOURCE, "name: centred\ntarget: centred.Centered", "does not define Centered"),
        (SOURCE, "name: centred\ntarget: centred.Task", "not a subclass"),
        (SOURCE, "name: centred\ntarget: Centred", "not an import path"),
        (SOURCE, "name: [", "Cannot read the method config"),
        (SOURCE, "- centred", "must be a mapping"),
        (SOURCE, "defaults: [centred]", "circular"),
        ("import absent_library", CONFIG, "absent_library.*install what it imports"),
    ],
)
def test_invalid_method_files_raise_user_error(source, config, message, write_method):
    with pytest.raises(UserError, match=message):
        load_method_settings("centred", config_directories=write_method(source, config))


def test_config_must_not_hide_built_in_method(write_method):
    (directory,) = write_method()
    (directory / "method/tda.yaml").write_text(CONFIG)

    with pytest.raises(UserError, match="defined by both"):
        load_method_settings("tda", config_directories=[directory])


def test_version_1_example_runs(write_method, run_cli, make_overrides, tmp_path):
    (directory,) = write_method(VERSION_1_SOURCE, VERSION_1_CONFIG)

    overrides = make_overrides("methods=[centred,ltta]")
    exit_code, output = run_cli("run", "--config-dir", str(directory), "+exp=demo", *overrides)

    assert exit_code == 0, output
    assert [row["method"] for row in read_csv(tmp_path / "out/results.csv")] == ["centred", "ltta"]
    check_method("centred", config_directories=[directory])
    with pytest.raises(UserError, match=r"method\.strength cannot be -1"):
        load_method_settings("centred", config_directories=[directory], strength=-1)


@pytest.mark.parametrize(
    ("accepts", "options"), [({"strength": "non_negative"}, {"strength": 0.2}), ({}, {})], ids=["declared", "default"]
)
def test_migrated_version_1_settings_equal_current_settings(accepts, options, write_method):
    current = load_method_settings("centred", config_directories=write_method()).model_dump(mode="json")

    assert migrate_method_settings(current | {"accepts": accepts, "options": options}) == current
    assert migrate_method_settings(current | {"accepts": accepts, "options": {"strength": 0.3}}) != current


def test_stored_settings_import_only_registered_targets(write_method):
    directories = write_method(module_directory=".")
    stored = {"name": "centred", "target": "centred.Centred", "options": {"strength": 0.5}}

    with pytest.raises(UserError, match="not registered"):
        load_stored_method_settings(stored)
    assert "centred" not in sys.modules
    assert load_stored_method_settings(stored, directories).build(TASK).strength == 0.5


def test_stored_accepts_does_not_relax_validation():
    stored = load_method_settings("tda").model_dump() | {"accepts": {"alpha": "text"}, "options": {"alpha": "x"}}

    with pytest.raises(UserError, match=r"method\.alpha cannot be 'x'"):
        load_stored_method_settings(stored)


def test_source_hash_covers_code_and_helper_modules_but_not_comments(write_method, tmp_path):
    def compute_hash(source, rate):
        (tmp_path / "project/centred_helpers.py").write_text(f"RATE = {rate}")
        directories = write_method(f"{source}\nfrom centred_helpers import RATE")
        return load_method_settings("centred", config_directories=directories).compute_source_hash()

    original = compute_hash(SOURCE, rate=1)

    assert compute_hash(f'"""A docstring."""\n# A comment\n{SOURCE}', rate=1) == original
    assert compute_hash(SOURCE.replace("0.01", "0.02"), rate=1) != original
    assert compute_hash(SOURCE, rate=2) != original


def test_source_hash_of_notebook_class_covers_only_what_it_refers_to():
    def compute_hash(source):
        namespace = {"__name__": "__main__"}
        exec(source, namespace)
        settings = load_method_settings(namespace["Centred"])
        settings.build(TASK)
        return settings.compute_source_hash()

    source = SOURCE.replace("0.01", "get_rate()") + "RATE = 0.01\ndef get_rate(): return RATE\nseeds = [0]"
    original = compute_hash(source)

    assert compute_hash("\n\n" + source.replace("[0]", "[0, 1]")) == original
    assert compute_hash(source.replace("0.01", "0.02")) != original
    assert compute_hash(source.replace(" - self.strength", " + self.strength")) != original
