"""The method registry: from a name, a config or a class to validated settings that build the method."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, Field, PrivateAttr

from ltta.errors import UserError
from ltta.settings.method_configs import find_config_paths, find_packaged_config_names, read_method_config
from ltta.settings.method_options import (
    REQUIRED,
    AcceptsSection,
    check_option_names,
    get_class_path,
    inspect_options,
    is_method_class,
    validate_options,
)
from ltta.settings.method_source import compute_source_hash
from ltta.settings.targets import import_target
from ltta.settings.validation import StrictModel, validate_settings
from ltta.settings.validators import validate_auxiliary_encoder

type MethodSource = str | type | MethodSettings

ViewCount = Annotated[int, Field(ge=1, le=1024, strict=True)]

# The fields that describe a method's inputs. A subclass of a built-in method inherits them.
_INPUT_FIELDS = ("views", "augment", "needs", "partner", "templates")
_WORD_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


class _LoadedMethod(NamedTuple):
    method_class: type
    accepts: AcceptsSection


# The external methods that this process has loaded, by target.
_loaded_methods: dict[str, _LoadedMethod] = {}


class PaperReference(StrictModel):
    """The row of the L-TTA paper's tables that corresponds to a method.

    Attributes:
        name: The method's name in those tables.
        prompts: The `prompts` setting that the published results need, if any.
    """

    name: str
    prompts: str | None = None


class MethodSettings(StrictModel):
    """A validated method config. Build one with `load_method_settings` or `parse_method_settings`.

    The field names are config keys, and are stored in `config.yaml`, `sweep.yaml` and label states. Methods belong
    to a higher layer than this package, so `Method` and `Task` do not appear in the annotations.

    Attributes:
        name: The name that `method=` selects.
        target: The import path of the `Method` subclass.
        label: The name to show in results, if it differs from `name`.
        views: Number of views per image, including the unaugmented one.
        augment: How the other views are generated.
        needs: The forms in which the method receives its views. The embedding of the unaugmented image is always
            provided.
        partner: The name of a second frozen encoder (the auxiliary encoder), or "none".
        templates: Prompt templates that replace the run's prompts, for the zero-shot baseline too.
        paper: The corresponding row of the L-TTA paper's tables.
        accepts: Types that replace the constructor's annotations: a type name such as "count", or a list of the
            allowed strings. It does not affect results, so `model_dump` omits it.
        options: The keyword arguments of the method's constructor, as JSON values, including the defaults.
    """

    name: str
    target: str
    label: str | None = None
    views: ViewCount = 1
    augment: Literal["crop", "augmix", "window"] = "crop"
    needs: list[Literal["embeddings", "pixels"]] = Field(default=["embeddings"], min_length=1)
    partner: Annotated[str, AfterValidator(validate_auxiliary_encoder)] = "none"
    templates: list[Annotated[str, Field(pattern=r"\{\}")]] = Field(default_factory=list)
    paper: PaperReference | None = None
    accepts: dict[str, str | list[str]] = Field(default_factory=dict, exclude=True)
    options: dict[str, Any] = Field(default_factory=dict)
    # A class that was passed as an object may not be importable, and its `target` may not be unique.
    _method_class: type | None = PrivateAttr(default=None)

    @property
    def display_name(self) -> str:
        """The name in results and reports."""
        return self.label or self.name

    @property
    def runs_encoder(self) -> bool:
        """Whether the method runs an encoder itself during adaptation."""
        return bool(self.templates) or "pixels" in self.needs

    @property
    def needs_float64(self) -> bool:
        """Whether the method computes in float64, which not every device supports. This imports the class."""
        return self.get_class().needs_float64

    @property
    def is_oracle(self) -> bool:
        """Whether the method receives the stream's true class counts, which it declares by `class_counts="oracle"`."""
        return self.options.get("class_counts") == "oracle"

    def check_runs_without_labels(self) -> None:
        """Raise `UserError` if the method needs the true labels."""
        if self.is_oracle:
            raise UserError(
                f"The method {self.display_name} has class_counts=oracle, which needs the true labels of the whole "
                "stream. Only `ltta run` and `ltta.evaluate` have them. Use another value of class_counts."
            )

    def to_config(self) -> dict[str, Any]:
        """Return the complete config as plain values, with the options beside the other keys as in a config file."""
        config = self.model_dump(mode="json", exclude={"options"}) | self.options
        return config | {"accepts": self.accepts} if self.accepts else config

    def with_overrides(self, overrides: Mapping[str, object]) -> MethodSettings:
        """Return a validated copy in which `overrides` replaces the fields and options of the same names."""
        return _parse({**self.to_config(), **overrides}, (), self._method_class)

    def get_class(self) -> Any:
        """Return the `Method` subclass, importing it if necessary.

        Raises:
            UserError: If `target` cannot be imported, or is not a `Method` subclass.
        """
        return self._method_class or _import_method_class(self.target, ())

    def compute_source_hash(self) -> str | None:
        """Return the SHA-256 of an external method's code, or None for a built-in method."""
        return None if self.target in find_packaged_config_names() else compute_source_hash(self.get_class())

    def build(self, task: Any, *, true_labels: object = None) -> Any:
        """Return the `Method` for a `Task`, in its initial state and in evaluation mode.

        Args:
            task: The classification problem.
            true_labels: The labels of the whole stream, a tensor of shape (N,), if the caller has them. With
                `is_oracle`, the method receives their counts. Otherwise they are unused.

        Raises:
            UserError: If `is_oracle` is set and `true_labels` is None.
        """
        if true_labels is None:
            self.check_runs_without_labels()
        elif self.is_oracle:
            task = task.with_true_class_counts(true_labels)
        method_class = self.get_class()
        options = validate_options(inspect_options(method_class, self.accepts), self.options, mode="python")
        return method_class(task, **options).eval()


_CONFIG_KEYS = [key for key in MethodSettings.model_fields if key != "options"]


def list_methods(config_directories: Sequence[Path] = ()) -> list[str]:
    """Return the sorted names of the built-in methods, and of those in `<config directory>/method/`."""
    return sorted(find_config_paths(config_directories))


def load_method_settings(
    method: MethodSource, /, *, config_directories: Sequence[Path] = (), **overrides: object
) -> MethodSettings:
    """Load the settings of a method.

    Args:
        method: A name from `list_methods`, a `Method` subclass, or settings. A class is named after itself:
            `MyMethod` becomes "my_method".
        config_directories: Directories with the user's own configs, as for `--config-dir`.
        **overrides: Options, and other keys of a method config such as `views` or `name`.

    Raises:
        UserError: If the method is unknown or an override is invalid.
    """
    if isinstance(method, MethodSettings):
        return method.with_overrides(overrides)
    if isinstance(method, str):
        return parse_method_settings(
            {**read_method_config(method, config_directories), **overrides}, config_directories
        )
    if not is_method_class(method):
        raise UserError(f"method={method!r} is neither a name nor a subclass of ltta.methods.base.Method.")
    if packaged_name := _find_packaged_name(method):
        return load_method_settings(packaged_name, config_directories=(), **overrides)
    name = _WORD_BOUNDARY.sub("_", method.__name__).lower()
    if name in list_methods() and "name" not in overrides:
        # Results and presets are keyed by name, so an external class must not take that of a built-in method.
        name = f"custom_{name}"
    return _parse({"name": name, "target": get_class_path(method), **overrides}, config_directories, method)


def parse_method_settings(config: Mapping[str, object], config_directories: Sequence[Path] = ()) -> MethodSettings:
    """Validate the user's own method config, in which each key that is not a `MethodSettings` field is an option.

    This imports the class, and thereby torch, except for a built-in method with its default options.

    Args:
        config: The content of a config file, or the result of `to_config` or `model_dump`.
        config_directories: Directories in or beside which the module of `target` may be.

    Raises:
        UserError: If a key is unknown, missing or invalid, or `target` cannot be imported.
    """
    return _parse(config, config_directories, method_class=None)


def load_stored_method_settings(stored: Mapping[str, Any], config_directories: Sequence[Path] = ()) -> MethodSettings:
    """Validate a `model_dump` from an untrusted file, which does not get to choose what is imported.

    Raises:
        UserError: If a value is invalid, or the target is not built in, in `config_directories`, or already loaded.
    """
    target = str(stored.get("target"))
    config = {key: value for key, value in stored.items() if key != "accepts"}
    if target in find_packaged_config_names():
        return parse_method_settings(config)
    for name in sorted(set(list_methods(config_directories)) - set(list_methods())):
        registered_config = read_method_config(name, config_directories)
        if registered_config.get("target") == target:
            return parse_method_settings(config | {"accepts": registered_config.get("accepts", {})}, config_directories)
    if loaded := _loaded_methods.get(target):
        return _parse(config | {"accepts": loaded.accepts}, (), loaded.method_class)
    raise UserError(
        f"The stored method {stored.get('name')!r} has the target {target!r}, which is not registered. "
        "If you trust it, pass the directory of its config as --config-dir, or its class in Python."
    )


def migrate_method_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Convert a stored `model_dump` of any release to the current form, for comparison with current settings.

    Version 1 stored `accepts`, and omitted the options that only had a default in the constructor. Those are added
    if this process has loaded the class. Nothing is imported.
    """
    migrated = {key: value for key, value in stored.items() if key != "accepts"}
    if "accepts" in stored and (loaded := _loaded_methods.get(stored["target"])):
        # Options that the class no longer takes stay as they are, so that the comparison reports them.
        with suppress(UserError):
            options = inspect_options(loaded.method_class, loaded.accepts)
            migrated["options"] = stored["options"] | validate_options(options, stored["options"], mode="json")
    return migrated


def _parse(config: Mapping[str, Any], config_directories: Sequence[Path], method_class: type | None) -> MethodSettings:
    fields = {key: value for key, value in config.items() if key in _CONFIG_KEYS}
    values = {key: value for key, value in config.items() if key not in fields}
    if isinstance(values.get("options"), Mapping):
        values = {**values.pop("options"), **values}
    settings = validate_settings(MethodSettings, fields, prefix="method.")

    packaged_name = find_packaged_config_names().get(settings.target)
    if packaged_name is not None and not settings.accepts:
        return _complete_built_in_settings(packaged_name, fields, values)
    has_explicit_class = method_class is not None and get_class_path(method_class) == settings.target
    if method_class is None or not has_explicit_class:
        method_class = _import_method_class(settings.target, config_directories)
    settings = _complete_settings(method_class, settings, values)
    if packaged_name is None:
        # Hashing now ties the hash to the code that was imported, even if the file is edited during the run.
        compute_source_hash(method_class)
        _loaded_methods[settings.target] = _LoadedMethod(method_class, settings.accepts)
        if has_explicit_class:
            settings._method_class = method_class
    return settings


def _complete_built_in_settings(name: str, fields: Mapping[str, Any], values: Mapping[str, Any]) -> MethodSettings:
    """Add the defaults of the built-in method `name`. Its config lists its options, so most cases need no import."""
    default_inputs, default_values = _read_packaged_defaults(name)
    check_option_names(values, [*default_values, *_CONFIG_KEYS])
    settings = validate_settings(MethodSettings, {**default_inputs, **fields}, prefix="method.")
    options = {**default_values, **values}
    # Unlike `==`, JSON distinguishes 1, 1.0 and true. The tests validate the defaults.
    if json.dumps(options, default=repr) != json.dumps(default_values):
        options = validate_options(inspect_options(settings.get_class(), accepts={}), options, mode="json")
    return settings.model_copy(update={"options": options})


def _complete_settings(method_class: type, settings: MethodSettings, values: Mapping[str, Any]) -> MethodSettings:
    """Validate the option `values`, and add the defaults of the constructor and of the nearest built-in base class."""
    options = inspect_options(method_class, settings.accepts)
    if reserved_names := sorted(options.keys() & set(_CONFIG_KEYS)):
        raise UserError(
            f"{method_class.__name__}.__init__ has the parameter '{reserved_names[0]}', which is a key of every "
            "method config. Rename the parameter."
        )
    check_option_names(values, [*options, *_CONFIG_KEYS])

    inherited_inputs: dict[str, Any] = {}
    base_name = next(filter(None, map(_find_packaged_name, method_class.__mro__)), None)
    if base_name is not None:
        base_inputs, base_values = _read_packaged_defaults(base_name)
        required_names = [name for name, option in options.items() if option.default is REQUIRED]
        values = {name: base_values[name] for name in required_names if name in base_values} | dict(values)
        # A config with `accepts` is self-contained: the keys that it omits have their general defaults.
        if not settings.accepts:
            inherited_inputs = {key: item for key, item in base_inputs.items() if key not in settings.model_fields_set}
    return settings.model_copy(update={**inherited_inputs, "options": validate_options(options, values, mode="json")})


def _read_packaged_defaults(name: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the input fields and the option values in the config of a built-in method."""
    config = read_method_config(name, ())
    inputs = {key: value for key, value in config.items() if key in _INPUT_FIELDS}
    return inputs, {key: value for key, value in config.items() if key not in _CONFIG_KEYS}


def _find_packaged_name(method_class: type) -> str | None:
    """Return the name of the built-in method whose class is `method_class`, or None."""
    # A method that is a package is defined in its module `method`, and exported by the package.
    target = get_class_path(method_class).replace(".method.", ".")
    return find_packaged_config_names().get(target)


def _import_method_class(target: str, config_directories: Sequence[Path]) -> Any:
    try:
        method_class = import_target(target, config_directories)
    except UserError:
        # A class that was passed as an object, such as one defined in a function, need not be importable.
        if target not in _loaded_methods:
            raise
        return _loaded_methods[target].method_class
    if not is_method_class(method_class):
        raise UserError(f"method.target={target} is not a subclass of ltta.methods.base.Method. Correct the target.")
    return method_class
