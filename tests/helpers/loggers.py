"""A Lightning logger that keeps its values in memory, and a reader of offline W&B runs."""

import json
import struct
from dataclasses import dataclass

from lightning.pytorch.loggers import Logger
lazy from wandb.proto.wandb_internal_pb2 import Record

# An offline run is a LevelDB log: a file header, then blocks that contain fragments of records.
FILE_HEADER_BYTES = 7
BLOCK_BYTES = 2**15
FRAGMENT_HEADER = struct.Struct("<IHB")  # checksum, length, type
FINAL_FRAGMENT_TYPES = (1, 4)  # FULL and LAST


class RecordingLogger(Logger):
    name = "recording"
    version = 0

    def __init__(self):
        self.rows = []

    def log_metrics(self, metrics, step=None):
        self.rows.append((step, dict(metrics)))

    def log_hyperparams(self, params):
        pass

    def get_curve(self, name):
        return [(step, metrics[name]) for step, metrics in self.rows if name in metrics]


@dataclass(frozen=True)
class OfflineRun:
    record: object
    config: dict
    history: list[dict]
    x_axes: dict[str, str]
    artifact_paths: list[str]
    exit_code: int

    def get_last_values(self):
        return {key: value for row in self.history for key, value in row.items()}


def read_wandb_runs(directory):
    """Return the offline runs in the `wandb` subdirectory, sorted by name."""
    runs = [_parse_run(_read_records(path)) for path in directory.glob("wandb/offline-run-*/*.wandb")]
    return sorted(runs, key=lambda run: run.record.display_name)


def _parse_run(records):
    def select(field):
        return [getattr(record, field) for record in records if record.HasField(field)]

    def parse_items(items):
        return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}

    run_record = select("run")[-1]
    return OfflineRun(
        record=run_record,
        config=parse_items(run_record.config.update),
        history=[parse_items(history.item) for history in select("history")],
        x_axes={metric.glob_name: metric.step_metric for metric in select("metric") if metric.glob_name},
        artifact_paths=[file.path for artifact in select("artifact") for file in artifact.manifest.contents],
        exit_code=select("exit")[-1].exit_code,
    )


def _read_records(log_path):
    content = log_path.read_bytes()
    records = []
    record_bytes = b""
    offset = FILE_HEADER_BYTES
    while offset + FRAGMENT_HEADER.size <= len(content):
        remaining_block_bytes = BLOCK_BYTES - offset % BLOCK_BYTES
        if remaining_block_bytes < FRAGMENT_HEADER.size:
            offset += remaining_block_bytes
            continue
        _, length, fragment_type = FRAGMENT_HEADER.unpack_from(content, offset)
        offset += FRAGMENT_HEADER.size
        record_bytes += content[offset : offset + length]
        offset += length
        if fragment_type in FINAL_FRAGMENT_TYPES:
            records.append(Record.FromString(record_bytes))
            record_bytes = b""
    return records
