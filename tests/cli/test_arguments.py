from importlib.metadata import version

import pytest


def test_no_arguments_lists_the_commands(run_cli):
    exit_code, output = run_cli()

    assert exit_code == 0
    assert all(f"    {command} " in output for command in ("run", "label", "review", "export", "report"))


def test_version_flag_prints_installed_version(run_cli):
    assert run_cli("--version") == (0, f"ltta {version('ltta')}\n")


@pytest.mark.parametrize("command", [["label"], ["export", "--format", "xmp", "--out", "sidecars"]])
def test_missing_state_error_names_the_label_command(command, run_cli, tmp_path):
    exit_code, output = run_cli(*command, "my photos", "--state", "missing.state", "--config-dir", "my_configs")

    assert exit_code == 1
    assert "ltta label 'my photos' --state missing.state --config-dir my_configs --classes FILE" in output
    assert list(tmp_path.iterdir()) == []
