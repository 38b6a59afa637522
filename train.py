"""Run an experiment, as in `python train.py +exp=ltta_cdb`. After installation, the same command is `ltta run`.

Despite the conventional file name, this adapts a pretrained model at test time, without labels.
Only the `gla_*` experiments train on labelled images.
"""

import sys

from ltta.cli.main import main

if __name__ == "__main__":
    main(["run", *sys.argv[1:]])
