"""Running the commands in a subprocess, with standard error merged into standard output."""

import os
import subprocess
import sys

from helpers.files import REPOSITORY_ROOT


def spawn_train_script(*overrides, **environment):
    return _spawn([sys.executable, str(REPOSITORY_ROOT / "train.py"), *overrides], environment)


def spawn_cli(*arguments, **environment):
    return _spawn([sys.executable, "-c", "from ltta.cli.main import main; main()", *map(str, arguments)], environment)


def _spawn(command, environment):
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=os.environ | environment
    )
