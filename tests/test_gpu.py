"""Results on CUDA match those on the CPU.

These tests are skipped without a GPU. With one, the rest of the suite also uses it, through `device=auto`.
"""

import pytest
import torch

from ltta import Labeller
from ltta.settings.method import list_methods, load_method_settings

from helpers.files import read_csv
from helpers.synthetic import FAST_OPTIONS, make_synthetic_stream

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires CUDA")


@pytest.mark.usefixtures("patch_reward_model")
@pytest.mark.parametrize("method_name", list_methods())
def test_method_confidences_match_cpu(method_name, run_cli, make_overrides, tmp_path, monkeypatch):
    monkeypatch.setattr("ltta.reporting.plots.render_stream_plots", lambda _: "")
    default_options = load_method_settings(method_name).options
    option_overrides = [f"method.{key}={value}" for key, value in FAST_OPTIONS.items() if key in default_options]

    def compute_confidences(device, precision):
        output_name = f"{device}-{precision}"
        overrides = make_overrides(
            f"method={method_name}",
            *option_overrides,
            f"device={device}",
            f"precision={precision}",
            f"cache_dir={device}-cache",
            output_name=output_name,
        )
        exit_code, output = run_cli("run", *overrides)
        assert exit_code == 0, output
        (predictions_path,) = tmp_path.glob(f"{output_name}/streams/*/predictions.csv")
        return torch.tensor([float(row["confidence"]) for row in read_csv(predictions_path)])

    expected = compute_confidences("cpu", "fp32")

    actual_fp32 = compute_confidences("cuda", "fp32")
    actual_auto = compute_confidences("cuda", "auto")

    torch.testing.assert_close(actual_fp32, expected, atol=5e-3, rtol=0)
    assert (actual_auto - expected).abs().median() < 0.02


@pytest.mark.parametrize("method_name", ["auto", "ltta", "tda"])
@pytest.mark.parametrize(("save_device", "load_device"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_label_state_loads_on_another_device(method_name, save_device, load_device, tiny_backbone, tmp_path):
    _, views = make_synthetic_stream(num_images=100, num_views=1)
    initial_embeddings, later_embeddings = views[:, 0].split([60, 40])
    original = Labeller(["cat", "dog", "owl"], method=method_name, backbone=tiny_backbone, device=save_device)
    original.label(initial_embeddings, online=True)
    original.save(tmp_path / "state")
    expected = [label.confidence for label in original.label(later_embeddings, online=True)]

    restored = Labeller.load(tmp_path / "state", device=load_device)
    actual = [label.confidence for label in restored.label(later_embeddings, online=True)]

    assert actual == pytest.approx(expected, abs=5e-3)
