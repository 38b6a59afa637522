# Writes one TensorBoard run for each method and stream. It needs `pip install tensorboard`.
tensorboard:
  _target_: lightning.pytorch.loggers.TensorBoardLogger
  save_dir: null  # null is OUTPUT_DIR/tensorboard
  name: null  # null is the name of the stream's directory
  default_hp_metric: false
  flush_secs: 5
