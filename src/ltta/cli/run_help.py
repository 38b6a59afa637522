"""What `ltta run --help` and `ltta run --cfg job` print: the settings as they would run."""

from typing import Any

from hydra.core.global_hydra import GlobalHydra
from omegaconf import DictConfig, OmegaConf

from ltta.errors import UserError
from ltta.settings.primary_config import list_config_groups
from ltta.settings.resolve import dump_complete_config, resolve_settings

_HELP_TEMPLATE = """\
Run test-time adaptation over a grid of streams:  ltta run +exp=demo [key=value ...]

Config groups (+exp=NAME, and GROUP=NAME for the others):

{groups}

Options:

  --from DIR          start from the settings of an earlier run, to resume, extend or repeat it
  --config-dir DIR    add a directory with your own methods, experiments and other configs
  --config-name NAME  start from NAME.yaml in that directory
  --cfg job           print only the settings
  -m, --multirun      run one job per combination of comma-separated values
  --hydra-help        list Hydra's other options

Settings that this command would run:

{settings}"""


def format_help(config: DictConfig) -> str:
    """Return the help page for a composed config. Hydra must be initialized."""
    config_loader = GlobalHydra.instance().config_loader()
    group_lines = [f"  {group}: {', '.join(config_loader.get_group_options(group))}" for group in list_config_groups()]
    return _HELP_TEMPLATE.format(groups="\n".join(group_lines), settings=format_job_config(config))


def format_job_config(config: DictConfig, package: str | None = None) -> str:
    """Return the complete config as YAML that `--config-name` accepts, or only the value of the key `package`.

    Raises:
        UserError: If a setting is invalid, or `package` is not a key of the complete config.
    """
    has_output_directory = bool(config.output_dir)
    complete_config = dump_complete_config(resolve_settings(config))
    if not has_output_directory:
        complete_config["output_dir"] = None

    value: Any = OmegaConf.create(complete_config)
    if package not in (None, "_global_"):
        value = OmegaConf.select(value, str(package), default=...)
        if value is ...:
            raise UserError(f"--package {package} is not among the settings. To list them, leave it out.")
    if not OmegaConf.is_config(value):
        return f"{value}\n"
    return OmegaConf.to_yaml(value)
