"""The scripts that train and evaluate the network of `auto` run, and write what the package reads."""

import importlib
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional as F

from ltta.methods.auto.network import load_network
from ltta.testing.synthetic import EMBED_DIM, make_labelled_stream


@pytest.fixture
def run_script(monkeypatch, tmp_path):
    """A function that runs a script's `main` in a directory with the pools of two synthetic datasets."""
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "scripts/auto")
    monkeypatch.chdir(tmp_path)
    # train.py of the repository's root has the same module name.
    monkeypatch.delitem(sys.modules, "train", raising=False)
    pools = importlib.import_module("pools")
    for seed, dataset in enumerate(["first", "second"]):
        task, views, labels = make_labelled_stream(120, num_classes=6, seed=seed)
        pool = pools.Pool(
            dataset=dataset,
            backbone="synthetic",
            class_names=[dataset] * 6,
            logit_scale=task.logit_scale,
            labels=labels,
            embeddings=views[:, 0],
            auxiliary_embeddings=F.normalize(views[:, 0, :20]),
            text_embeddings=task.text_embeddings,
            concept_embeddings=torch.eye(EMBED_DIM),
        )
        pools.save_pool(pool, Path("pools"))

    def run(name, arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments.split()])
        importlib.import_module(name).main()

    yield run
    torch.set_flush_denormal(False)


def test_trained_networks_match_the_packaged_one_and_can_be_evaluated(run_script, capsys):
    run_script("train", "--pools pools --out networks --steps 20")
    run_script("evaluate", "outliers --pools pools --networks networks/full --out a.csv --methods auto+whole+open")
    run_script("summarize", "a.csv")

    packaged_shapes = {name: values.shape for name, values in load_network().parameters.items()}
    networks = [load_file(f"networks/full/{name}.safetensors") for name in ("all", "first", "second")]
    assert all({name: values.shape for name, values in network.items()} == packaged_shapes for network in networks)
    assert not torch.equal(networks[1]["gate.bias"], networks[2]["gate.bias"])
    assert pd.read_csv("a.csv")["accuracy"].between(50, 100).all()
    assert "rejected_outliers" in capsys.readouterr().out
