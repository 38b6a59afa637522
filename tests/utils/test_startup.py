"""The import hook of the commands. It affects only modules that are not imported yet, so it needs a new process."""

import subprocess
import sys

SCRIPT = """
import sys
from ltta.utils.startup import install_import_hook
install_import_hook()

import gc
import lightning
import torch
import ltta
from ltta.experiment.runner import run_jobs
from ltta.settings.method import load_method_settings

# This file is in a reference cycle, and is never closed. It is frozen with the objects of the next large import.
cycle = [open("unclosed.txt", "w")]
cycle.append(cycle)
cycle[0].write("flushed")
gc.freeze()

method = load_method_settings("ltta").build(ltta.Task(torch.eye(4), logit_scale=100.0))
trainer = lightning.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
trainer.test(ltta.TTAModule(method), datamodule=ltta.StreamDataModule(torch.eye(4)))
slow_modules = {"torch._dynamo", "triton", "scipy", "matplotlib", "torchvision", "transformers"} & sys.modules.keys()
assert not slow_modules, slow_modules
assert gc.isenabled()

# What was deferred or hidden still works.
import scipy
import torchmetrics
from torchmetrics.functional.classification import accuracy
predictions, targets = torch.tensor([0, 1]), torch.tensor([0, 0])
assert accuracy(predictions, targets, task="binary") == 0.5
assert torchmetrics.functional.accuracy is accuracy
assert torchmetrics.MeanSquaredError()(predictions, targets) == 0.5
assert torch.compiler.disable.__module__ == "torch.compiler"
"""


def test_test_loop_imports_no_slow_module_and_deferred_names_resolve(tmp_path):
    process = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, cwd=tmp_path)

    assert process.returncode == 0, process.stderr
    assert (tmp_path / "unclosed.txt").read_text() == "flushed"
