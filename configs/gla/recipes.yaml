# The training recipe of each model, which common.yaml includes as gla.recipes; docs/gla.md describes the models.
# gla.lr, gla.epochs and gla.batch_size override the values of all recipes.

linear_probe: {optimizer: adamw, lr: 1.0e-3, epochs: 10, batch_size: 512}
end_to_end: {optimizer: adamw, lr: 1.0e-5, epochs: 10, batch_size: 512}

prompt:
  optimizer: sgd
  lr_per_shot: 1.0e-4
  batch_size_per_shot: 32
  # Maximum number of shots: epochs. The last row also applies with more shots, and with shots=null.
  epochs_by_max_shots: {1: 50, 4: 100, 16: 200}
  # Datasets with at least this many classes get a fixed number of epochs.
  large_dataset_min_classes: 1000
  large_dataset_epochs: 50

# The long-tail models. lws and logit_adjustment start from erm, and logit_adjustment has no training of its own.
erm: &long_tail {optimizer: sgd, lr: 1.6e-3, epochs: 50, batch_size: 512}
balanced_softmax: *long_tail
lws: {<<: *long_tail, class_balanced: true}
ballad_contrastive: *long_tail
ballad_adapter: {<<: *long_tail, class_balanced: true}
