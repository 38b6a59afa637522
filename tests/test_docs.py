"""The manual's commands and code examples work, and its links resolve."""

import re
import shlex

import pytest

from ltta.data.registry import SYNTHETIC_DATASETS, load_dataset_registry
from ltta.encoders.backbones import resolve_backbone
from ltta.settings.compose import compose_settings
from ltta.settings.method import list_methods

from helpers.benchmarks import write_benchmark_dataset
from helpers.files import REPOSITORY_ROOT, read_csv, write_image_dataset

PAGES = [REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").glob("*.md"))]
INLINE_COMMANDS = sorted(
    {" ".join(command.split()) for page in PAGES for command in re.findall(r"`(\+exp=[a-z][^`]*)`", page.read_text())}
)


def find_code_blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def make_anchor(heading):
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def test_example_method_runs_from_outside_the_package(run_cli, make_overrides, tmp_path, monkeypatch):
    page_text = (REPOSITORY_ROOT / "docs/adding_a_method.md").read_text()
    for file_name, content in re.findall(r"```\w+\n# (\S+)\n(.*?)```", page_text, re.DOTALL):
        (tmp_path / file_name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file_name).write_text(content)
    monkeypatch.syspath_prepend(tmp_path)

    overrides = make_overrides("methods=[centred,ltta]")
    exit_code, output = run_cli("run", "--config-dir", "my_configs", "+exp=demo", *overrides)

    assert exit_code == 0, output
    assert [row["method"] for row in read_csv(tmp_path / "out/results.csv")] == ["centred", "ltta"]


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(f"docs/{name}.md" for name in ("label", "review", "api", "evaluate", "lightning", "sweeps", "gla")),
    ],
)
def test_examples_run(page, run_cli, tiny_backbone, tmp_path, monkeypatch):
    """Every backbone is the tiny model, and training is short. The launchers and the server have their own tests."""
    for module_name in ("ltta.pipeline.factory", "ltta.labelling.config"):
        monkeypatch.setattr(f"{module_name}.resolve_backbone", lambda *_: resolve_backbone(tiny_backbone))
    monkeypatch.setattr("ltta.reporting.plots.render_stream_plots", lambda _: "")
    write_image_dataset(tmp_path / "photos")
    write_benchmark_dataset("eurosat", tmp_path / "data")
    for dataset_name in ("grocery", "cifar100"):
        write_image_dataset(tmp_path / "data" / dataset_name)
    (tmp_path / "classes.txt").write_text("cat\ndog\nred fox")
    (tmp_path / "sweeps").symlink_to(REPOSITORY_ROOT / "sweeps")
    page_text = (REPOSITORY_ROOT / page).read_text()
    shell_code = "".join(find_code_blocks(page_text, "bash")).replace("\\\n", "")
    commands = re.findall(r"^ltta ((?!run -m|report|review).+)", shell_code, re.MULTILINE)
    python_blocks = find_code_blocks(page_text, "python")
    assert commands or python_blocks

    for command in commands:
        arguments = shlex.split(command, comments=True)
        if arguments[0] in ("sweep", "tune"):
            arguments += ["--workers", "1", "--count", "2", "seeds=[0]"]
        if arguments[0] == "label" and "ltta export" in shell_code:
            # The tiny model may reject every image, which would leave none to export.
            arguments.append("--closed-set")
        if "+exp=gla" in command:
            arguments.append("gla.epochs=1")
        exit_code, output = run_cli(*arguments)
        assert exit_code == 0, f"{command}\n{output}"

    namespace = {}
    for code in python_blocks:
        exec(code, namespace)


@pytest.mark.parametrize("command", INLINE_COMMANDS)
def test_inline_command_composes_and_names_obtainable_datasets(command):
    data_page = (REPOSITORY_ROOT / "docs/data.md").read_text()

    settings = compose_settings(shlex.split(command))

    unregistered_datasets = set(settings.datasets) - {*load_dataset_registry(), *SYNTHETIC_DATASETS}
    assert [name for name in unregistered_datasets if f"data/{name}" not in data_page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    broken_links = []
    for file_name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file_name if file_name else page
        if not target.exists():
            broken_links.append(file_name)
        elif anchor and anchor not in map(make_anchor, re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)):
            broken_links.append(f"{file_name}#{anchor}")

    assert broken_links == []


def test_every_experiment_and_method_is_documented():
    manual = "".join(page.read_text() for page in PAGES)
    experiment_names = [path.stem for path in (REPOSITORY_ROOT / "configs/exp").glob("*.yaml")]

    assert [name for name in [*list_methods(), *experiment_names] if f"`{name}`" not in manual] == []
