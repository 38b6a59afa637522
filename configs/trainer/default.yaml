# The arguments of Lightning's Trainer, described in docs/lightning.md. Add any other with a plus sign: +trainer.KEY=VALUE.
_target_: lightning.Trainer
accelerator: auto  # auto follows the `device` setting
devices: 1  # or one index, such as [1]
precision: null  # of the method's step; the top-level `precision` is that of the encoders
profiler: null  # simple, advanced or pytorch
log_every_n_steps: 200  # batches between two points of the logged curves, which always have at least 25
deterministic: null
detect_anomaly: false
