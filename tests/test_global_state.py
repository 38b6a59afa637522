"""Importing and calling the Python API leaves the state of the host process unchanged."""

import json
import os
import subprocess
import sys

import torch

from ltta.encoders.int8_support import supports_int8

HOST_PROGRAM = """
import json, logging, multiprocessing, os, pickle, random, signal, sys, threading, warnings

# What these libraries do on import is outside this package's control.
import numpy, open_clip, timm, torch
from PIL import Image, ImageFile

Image.init()
torch.backends.fp32_precision = "tf32"
backbone, directory, cache_dir, *precisions = sys.argv[1:]
socket_events = []
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and socket_events.append(event))


def get_global_state():
    backends = torch.backends
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    precision_flags = (backends, backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul)
    return {
        "environment": dict(os.environ),
        "working directory": os.getcwd(),
        "warning filters": repr(warnings.filters),
        "loggers": {
            logger.name: repr([logger.level, logger.handlers, logger.filters, logger.propagate])
            for logger in loggers
            if isinstance(logger, logging.Logger) and logger.name.partition(".")[0] in ("root", "ltta", "open_clip")
            if logger.level or logger.handlers or logger.filters or not logger.propagate
        },
        "blocked modules": [name for name, module in list(sys.modules.items()) if module is None],
        "telemetry modules": [name for name in list(sys.modules) if name.startswith("openvino_telemetry")],
        "Python RNG": hash(random.getstate()),
        "NumPy RNG": hash(pickle.dumps(numpy.random.get_state())),
        "torch RNG": hash(torch.get_rng_state().numpy().tobytes()),
        "precision": [torch.get_default_dtype().itemsize, *(flags.fp32_precision for flags in precision_flags)],
        "torch modes": [torch.is_grad_enabled(), torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()],
        "Pillow": [Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, sorted(Image.OPEN)],
        "signal handlers": repr([signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)]),
        "start method": multiprocessing.get_start_method(allow_none=True),
        "threads": [thread.name for thread in threading.enumerate()],
        "network": list(socket_events),
    }


state_before = get_global_state()
from pathlib import Path
import ltta

for precision in precisions:
    labeller = ltta.Labeller(["cat", "dog"], backbone=backbone, precision=precision, device="cpu", cache_dir=cache_dir)
    labeller.label(sorted(Path(directory, "cat").iterdir()))
    labeller.save(Path(cache_dir, f"{precision}.state"))
print(json.dumps([state_before, get_global_state()]))
"""


def test_api_has_no_global_side_effects(tiny_backbone, animal_dataset, tmp_path):
    precisions = ["fp32", "int8"] if supports_int8(torch.device("cpu")) else ["fp32"]
    command = [sys.executable, "-c", HOST_PROGRAM, tiny_backbone, animal_dataset, tmp_path, *precisions]
    # If the telemetry package were imported after all, this keeps it from sending anything.
    environment = os.environ | {"OPENVINO_TELEMETRY_OPTOUT": "1"}

    process = subprocess.run(command, capture_output=True, text=True, env=environment)

    assert process.returncode == 0, process.stderr
    state_before, state_after = json.loads(process.stdout)
    assert state_after == state_before
    assert process.stderr == ""
