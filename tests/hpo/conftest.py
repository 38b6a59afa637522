import pytest
import yaml


@pytest.fixture
def write_sweep_file(tmp_path, monkeypatch):
    """A function that writes a sweep file and returns its path. The report's plots are skipped, for speed."""
    monkeypatch.setattr("ltta.reporting.plots.render_stream_plots", lambda _: "")

    def write(parameters, method="grid", name="sweep.yaml", **keys):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(yaml.safe_dump({"method": method, "parameters": parameters, **keys}))
        return path

    return write
