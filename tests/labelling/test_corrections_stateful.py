"""No sequence of edits, file operations, class changes and crashes loses a correction or moves it to another image."""

import shutil
from contextlib import chdir
from itertools import count
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

from ltta import Labeller
from ltta.labelling.state import load_label_state
from ltta.utils.hashing import hash_file

from helpers.files import write_image
from helpers.label_tables import read_records, read_rows, read_user_labels, replace_text, set_cells, write_rows

TABLE = Path("labels.csv")
STATE = Path("state")
PHOTOS = Path("photos")
IMAGE_COUNT = 4
MIN_CLASS_COUNT = 2

image_indices = st.integers(0, IMAGE_COUNT - 1)
class_indices = st.integers(0, 5)


class CorrectionMachine(RuleBasedStateMachine):
    """Compares `ltta label` and `Labeller` with a dict from each image to its correction.

    Attributes:
        expected_labels: The correction of each image by its index, including edits that no call has read yet.
        paths: The current path of each image, which is outside `PHOTOS` while the image is missing.
        listed_paths: The path of each image in the table.
        is_table_current: Whether the table reflects the state, apart from the user's unread edits.
        earlier_tables: The content of every table that a call has read.
    """

    def __init__(self, run_cli, backbone_name, cache_directory):
        super().__init__()
        self.run_cli = run_cli
        self.backbone_name = backbone_name
        self.cache_directory = cache_directory
        self.name_counter = count()
        for path in Path().iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()

        self.class_names = ["cat", "dog", "red fox"]
        self.removed_class_names = []
        self.expected_labels = {}
        self.paths = [write_image(PHOTOS / f"{index}.png", seed=index) for index in range(IMAGE_COUNT)]
        self.digests = [hash_file(path) for path in self.paths]
        write_image(PHOTOS / "unedited.png", seed=IMAGE_COUNT)
        self.listed_paths = {}
        self.edited_indices = set()
        self.is_table_current = False
        self.earlier_tables = []

    def teardown(self):
        self.run_command()

    @initialize(indices=st.sets(image_indices, min_size=1))
    def confirm_initial_labels(self, indices):
        for index in sorted(indices):
            self.confirm_in_table(index)

    @rule()
    def run_command(self, *arguments):
        exit_code, output = self.invoke_command(*arguments)

        assert exit_code == 0, output
        self.listed_paths = {index: path.name for index, path in enumerate(self.paths) if path.parent == PHOTOS}
        self.is_table_current = True
        active_labels = self.get_active_labels()
        assert read_user_labels(TABLE) == {
            self.listed_paths[index]: name for index, name in active_labels.items() if index in self.listed_paths
        }
        self.check_state(active_labels)

    @rule(failing_function=st.sampled_from(["directory.save_label_state", "outputs.write_table"]))
    def crash_and_rerun(self, failing_function):
        failure = patch(f"ltta.labelling.{failing_function}", side_effect=KeyboardInterrupt)
        with failure, pytest.raises(KeyboardInterrupt):
            self.invoke_command()
        self.run_command()

    @rule(index=image_indices, class_index=class_indices)
    def correct_in_table(self, index, class_index):
        record = self.find_editable_record(index)
        class_name = self.select_class(class_index)
        if record is not None and record["label"] != class_name:
            set_cells(TABLE, "label", {record["path"]: class_name.upper()})
            self.expected_labels[index] = class_name

    @rule(index=image_indices)
    def confirm_in_table(self, index):
        if record := self.find_editable_record(index):
            set_cells(TABLE, "suggested", {record["path"]: ""})
            self.expected_labels[index] = record["label"]

    @rule(index=image_indices)
    def withdraw_in_table(self, index):
        if record := self.find_editable_record(index):
            set_cells(TABLE, "label", {record["path"]: ""})
            self.expected_labels.pop(index, None)

    @rule()
    def sort_table_and_delete_unedited_rows(self):
        edited_paths = {self.listed_paths[index] for index in self.edited_indices}
        header, *rows = read_rows(TABLE)
        write_rows(TABLE, [header, *(row for row in reversed(rows) if row[0] in edited_paths)])

    @rule(data=st.data(), as_examples=st.booleans())
    def restore_earlier_table(self, data, as_examples):
        self.run_command()
        path = Path("earlier.csv") if as_examples else TABLE
        path.write_bytes(self.earlier_tables[data.draw(st.integers(0, len(self.earlier_tables) - 1))])
        self.run_command("--examples", path)

    @rule(index=image_indices, directory=st.sampled_from([PHOTOS, Path()]), is_replaced=st.booleans())
    def move_image(self, index, directory, is_replaced):
        old_path = self.paths[index]
        number = next(self.name_counter)
        self.paths[index] = old_path.rename(directory / f"moved é {number}.png")
        if is_replaced:
            write_image(old_path, seed=100 + number)

    @rule(first=image_indices, second=image_indices)
    def swap_file_names(self, first, second):
        if first != second:
            temporary_path = self.paths[first].rename("temporary")
            self.paths[second].rename(self.paths[first])
            temporary_path.rename(self.paths[second])
            self.paths[first], self.paths[second] = self.paths[second], self.paths[first]

    @rule(index=image_indices, class_index=st.none() | class_indices)
    def correct_or_withdraw_in_api(self, index, class_index):
        labeller = self.load_labeller()
        if class_index is None:
            labeller.withdraw(self.paths[index])
            self.expected_labels.pop(index, None)
        else:
            labeller.correct(self.paths[index], self.select_class(class_index))
            self.expected_labels[index] = self.select_class(class_index)
        labeller.save(STATE)

    @rule(index=image_indices)
    def confirm_in_api(self, index):
        labeller = self.load_labeller()
        self.expected_labels[index] = labeller.label(self.paths[index], learn=False).name
        labeller.confirm(self.paths[index].read_bytes())
        labeller.save(STATE)

    @rule(use_api=st.booleans())
    def add_class(self, use_api):
        class_name = self.removed_class_names[-1] if self.removed_class_names else self.create_class_name()
        if use_api:
            labeller = self.load_labeller()
            labeller.add_classes(class_name)
            labeller.save(STATE)
        self.class_names.append(class_name)
        self.removed_class_names = self.removed_class_names[:-1]
        self.is_table_current = False

    @precondition(lambda self: len(self.class_names) > MIN_CLASS_COUNT)
    @rule(class_index=class_indices, use_api=st.booleans())
    def remove_class(self, class_index, use_api):
        class_name = self.select_class(class_index)
        labeller = self.load_labeller()
        if use_api:
            labeller.remove_classes(class_name)
            labeller.save(STATE)
        self.class_names.remove(class_name)
        self.removed_class_names.append(class_name)

    @rule(class_index=class_indices, route=st.sampled_from(["api", "option", "option and table"]))
    def rename_class(self, class_index, route):
        old_name, new_name = self.select_class(class_index), self.create_class_name()
        labeller = self.load_labeller()
        self.class_names[self.class_names.index(old_name)] = new_name
        self.expected_labels = {
            index: new_name if name == old_name else name for index, name in self.expected_labels.items()
        }
        if route == "api":
            labeller.rename_class(old_name, new_name)
            labeller.save(STATE)
            return
        if route == "option and table":
            replace_text(TABLE, old_name, new_name)
        self.run_command("--rename", f"{old_name}={new_name}")

    def invoke_command(self, *arguments):
        if TABLE.exists():
            self.earlier_tables.append(TABLE.read_bytes())
        self.edited_indices.clear()
        options = [
            "--backbone",
            self.backbone_name,
            "--cache-dir",
            self.cache_directory,
            "--no-gallery",
            "--closed-set",
        ]
        return self.run_cli("label", PHOTOS, "--classes", *self.class_names, "--state", STATE, *options, *arguments)

    def check_state(self, active_labels):
        state = load_label_state(STATE)
        assert state.corrections.labels == {self.digests[index]: name for index, name in self.expected_labels.items()}
        true_labels = state.method_state["state_dict"]["_extra_state"]["memory"]["true_labels"].tolist()
        learned_names = [state.config.class_names[label] for label in true_labels if label >= 0]
        assert sorted(learned_names) == sorted(active_labels.values())

    def get_active_labels(self):
        return {index: name for index, name in self.expected_labels.items() if name in self.class_names}

    def find_editable_record(self, index):
        """Return the image's unedited row in a current table, or None if it has no row."""
        if not self.is_table_current or index in self.edited_indices:
            self.run_command()
        record = read_records(TABLE).get(self.listed_paths.get(index))
        if record is not None:
            self.edited_indices.add(index)
        return record

    def load_labeller(self):
        """Load the state after all edits have been read."""
        if self.edited_indices or not self.is_table_current:
            self.run_command()
        self.is_table_current = False
        return Labeller.load(STATE, cache_dir=self.cache_directory)

    def select_class(self, class_index):
        return self.class_names[class_index % len(self.class_names)]

    def create_class_name(self):
        return f"owl {next(self.name_counter)} species"


def test_corrections_match_model(run_cli, tiny_backbone, tmp_path):
    (tmp_path / "project").mkdir()
    with chdir(tmp_path / "project"):
        run_state_machine_as_test(
            lambda: CorrectionMachine(run_cli, tiny_backbone, tmp_path / "cache"),
            settings=settings(max_examples=8, stateful_step_count=12),
        )
