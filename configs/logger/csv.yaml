# Writes metrics.csv and hparams.yaml for each method and stream.
csv:
  _target_: lightning.pytorch.loggers.CSVLogger
  save_dir: null  # null is OUTPUT_DIR/csv
  name: null  # null is the name of the stream's directory
