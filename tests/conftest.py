import os

import pytest
from hypothesis import settings

lazy from ltta.cli.main import main
lazy from ltta.encoders.backbones import resolve_backbone

from helpers.files import write_image_dataset
from helpers.models import write_tiny_backbone, write_tiny_dinov2

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_xdist_setupnodes():
    """Give each worker one thread, before it starts. Threads that compete for a core slow torch down many times."""
    os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session", autouse=True)
def _isolate_caches(tmp_path_factory):
    """Keep every test away from the user's caches and the network."""
    cache_root = tmp_path_factory.mktemp("cache_home")
    hub_cache = cache_root / "hub"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(cache_root))
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("HF_HUB_CACHE", str(hub_cache))
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        patch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(hub_cache))
        patch.setattr("ltta.utils.paths.user_cache_path", lambda *_, **__: cache_root / "ltta")
        for variable in ("WANDB_CACHE_DIR", "WANDB_DATA_DIR", "WANDB_CONFIG_DIR"):
            patch.setenv(variable, str(cache_root / "wandb"))
        write_tiny_dinov2(hub_cache / "models--timm--vit_small_patch14_dinov2.lvd142m")
        yield


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    """The `local-dir:` name of a small, randomly initialized CLIP model."""
    return write_tiny_backbone(tmp_path_factory.mktemp("tiny_vit"))


@pytest.fixture
def patch_reward_model(tiny_backbone, monkeypatch):
    """Use the tiny backbone as RLCF's reward model."""
    monkeypatch.setattr("ltta.encoders.towers.resolve_backbone", lambda _: resolve_backbone(tiny_backbone))


@pytest.fixture(scope="session")
def animal_dataset(tmp_path_factory):
    """A directory with eight images of each of the classes cat, dog and red_fox."""
    return write_image_dataset(tmp_path_factory.mktemp("datasets") / "animals")


@pytest.fixture
def run_cli(capsys, monkeypatch, tmp_path):
    """A function that runs `ltta` in this process, in `tmp_path`, and returns its exit code and output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("sys.argv", ["ltta"])

    def run(*arguments):
        exit_code = 0
        error_message = ""
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as system_exit:
            if isinstance(system_exit.code, str):
                exit_code = 1
                error_message = system_exit.code
            else:
                exit_code = system_exit.code
        captured = capsys.readouterr()
        return exit_code, captured.out + captured.err + error_message

    return run


@pytest.fixture
def make_overrides(tiny_backbone, animal_dataset, tmp_path):
    """A function that returns the overrides for one tiny stream. Its arguments replace defaults with the same key."""

    def make(*overrides, output_name="out"):
        default_overrides = [
            f"backbone='{tiny_backbone}'",
            f"datasets=['{animal_dataset}']",
            "imbalances=[2]",
            "seeds=[0]",
            "views=2",
            f"output_dir='{tmp_path / output_name}'",
            f"cache_dir='{tmp_path / 'cache'}'",
        ]
        overrides_by_key = {override.partition("=")[0]: override for override in (*default_overrides, *overrides)}
        return list(overrides_by_key.values())

    return make
