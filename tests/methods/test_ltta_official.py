"""`ltta_official` against a direct implementation with K hyper-class vectors, autograd and torch's AdamW."""

from collections import defaultdict
from dataclasses import replace

import pytest
import torch
from torch.distributions import Categorical
from torch.nn import functional as F

from ltta.data.factory import load_dataset
from ltta.data.registry import load_dataset_registry
from ltta.encoders.prompts import build_prompts
from ltta.methods.base import Batch
from ltta.methods.registry import create_method
from ltta.settings.compose import compose_settings
from ltta.settings.method import load_method_settings
from ltta.testing.synthetic import make_labelled_stream, run_method

from helpers.benchmarks import write_benchmark_dataset

NUM_CLASSES = 6


def insert_entry(entries_by_class, views, logits, capacity):
    """Add the mean of `views` to the list of its pseudo-label, and keep the entries with the lowest entropy."""
    probabilities = logits.softmax(1).mean(0)
    entries = entries_by_class[int(logits.mean(0).argmax())]
    entries.append(
        {"entropy": Categorical(probabilities).entropy(), "key": views.mean(0), "mask": probabilities > 0.03}
    )
    entries.sort(key=lambda entry: entry["entropy"])
    del entries[capacity:]


def compute_reference_logits(task, stream, true_counts, options):
    """Return the logits of the algorithm in docs/ltta.md, without any closed form."""
    deterministic, exclusionary = defaultdict(list), defaultdict(list)
    counts = true_counts if options["class_counts"] == "oracle" else torch.zeros(NUM_CLASSES)
    previous_step = torch.zeros(int(options["k"] * NUM_CLASSES), stream.shape[-1])
    outputs = []

    def classify(embedding, banks, hyper_classes):
        logits = task.logit_scale * task.text_embeddings @ embedding
        for keys, masks, weight, sharpness in banks:
            rebalanced_keys = F.normalize(keys + (keys @ hyper_classes.T).softmax(1) @ hyper_classes)
            logits = logits + weight * torch.exp(-sharpness * (1 - rebalanced_keys @ embedding)) @ masks.float()
        return logits

    for views in stream:
        view_logits = task.logit_scale * views @ task.text_embeddings.T
        order = Categorical(logits=view_logits).entropy().argsort()
        confident, uncertain = order[: max(1, len(views) // 10)], order[4 * len(views) // 5 :]
        insert_entry(deterministic, views[confident], view_logits[confident], capacity=3)
        insert_entry(exclusionary, views[uncertain], view_logits[uncertain], capacity=2)
        labels = sorted(deterministic)
        prototypes = [torch.stack([entry["key"] for entry in deterministic[label]]).mean(0) for label in labels]
        negatives = [entry for entries in exclusionary.values() for entry in entries]
        negative_keys, negative_masks = (torch.stack([entry[name] for entry in negatives]) for name in ("key", "mask"))
        class_masks = F.one_hot(torch.tensor(labels), NUM_CLASSES)
        banks = [
            (torch.stack(prototypes), class_masks, options["lambda1"], options["lambda2"]),
            (negative_keys, negative_masks, -options["exclusion_weight"], 1),
        ]

        step = torch.zeros_like(previous_step, requires_grad=True)
        logits = classify(views[confident].mean(0), banks, previous_step + step)
        if options["class_counts"] != "none":
            logits = torch.where(counts > counts[logits.argmax()], logits, logits.detach())
        loss = Categorical(logits=logits / options["temperature"]).entropy()
        for keys, *_ in banks:
            attention = ((previous_step + step) @ keys.T).softmax(1)
            top1_fractions = F.one_hot(attention.argmax(1), len(keys)).float().mean(0)
            loss = loss + options["eta"] * attention.mean(0) @ top1_fractions
        loss.backward()
        torch.optim.AdamW([step], lr=options["lr"], eps=1e-3, weight_decay=0.1).step()

        embedding = views[confident].mean(0) if options["pool_output"] else views[0]
        outputs.append(classify(embedding, banks, previous_step + step.detach()))
        previous_step = step.detach()
        if options["class_counts"] == "predicted":
            counts[outputs[-1].argmax()] += 1
    return torch.stack(outputs)


@pytest.mark.parametrize(
    ("num_views", "overrides"),
    [
        (16, {"class_counts": "oracle"}),
        (20, {"class_counts": "none", "pool_output": True, "temperature": 2, "k": 1, "eta": 3, "exclusion_weight": 1}),
        (4, {"eta": 0, "lr": 0.02}),
        (1, {"class_counts": "none"}),
    ],
)
def test_logits_match_reference_implementation(num_views, overrides):
    task, views, labels = make_labelled_stream(40, NUM_CLASSES, num_views, seed=1)
    settings = load_method_settings("ltta_official", **overrides)
    expected = compute_reference_logits(task, views, labels.bincount(minlength=NUM_CLASSES), settings.options)

    actual = run_method(settings.build(task, true_labels=labels), views)

    torch.testing.assert_close(actual, expected, atol=2e-3, rtol=0)
    # The tolerance is far below the effect of the gradient steps.
    logits_without_steps = run_method(create_method(settings, task, lr=0, class_counts="none"), views)
    assert (actual - logits_without_steps).abs().max() > 0.05


def test_equal_true_counts_block_entropy_gradient():
    task, views, _ = make_labelled_stream(20, NUM_CLASSES, num_views=4)
    settings = load_method_settings("ltta_official", class_counts="oracle", eta=0)

    actual = run_method(settings.build(task, true_labels=torch.arange(NUM_CLASSES)), views)

    assert torch.equal(actual, run_method(create_method("ltta_official", task, lr=0), views))


def test_prediction_without_observe_equals_zero_shot():
    task, views, _ = make_labelled_stream(1, NUM_CLASSES, num_views=4)
    method = create_method("ltta_official", replace(task, logit_bias=torch.arange(6.0)))

    torch.testing.assert_close(method.predict(Batch(views)), method.zero_shot(views[:, 0]))


def test_per_set_preset_applies_official_config():
    settings = compose_settings(["method=ltta_official", "preset=per_set", "datasets=[eurosat,imagenet_a]"])

    options = {name: method.options for name, method in settings.per_set["ltta_official"].items()}

    assert [options["eurosat"][name] for name in ("lambda1", "lambda2", "lr")] == [3, 8, 2.5e-4]
    assert options["imagenet_a"]["pool_output"]


@pytest.mark.parametrize(
    ("dataset_name", "first_prompt", "template_count"),
    [("caltech101", "itap of a ant.", 7), ("cars", "a photo of a ant.", 2), ("dtd", "ant texture.", 1)],
)
def test_only_cupl_prompts_use_official_templates(dataset_name, first_prompt, template_count, tmp_path):
    write_benchmark_dataset(dataset_name, tmp_path)
    dataset = load_dataset(dataset_name, tmp_path)

    *template_prompts, description = build_prompts(dataset, "cupl").class_prompts[-1]

    assert (template_prompts[0], len(template_prompts), description) == (first_prompt, template_count, "ant it is.")
    assert len(build_prompts(dataset, "template").class_prompts[-1]) == 1


@pytest.mark.parametrize("dataset_name", ["imagenet_r", "imagenet_sketch"])
def test_imagenet_variant_averages_80_templates_with_descriptions(dataset_name, tmp_path):
    write_benchmark_dataset("dtd", tmp_path)
    templates = load_dataset_registry()[dataset_name].description_templates
    dataset = replace(load_dataset("dtd", tmp_path), description_templates=templates)

    expected = [*build_prompts(dataset, "ensemble").class_prompts[-1], "ant it is."]

    assert build_prompts(dataset, "cupl").class_prompts[-1] == expected
    assert len(expected) == 81
