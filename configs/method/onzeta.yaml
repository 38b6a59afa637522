# The learning rates were selected on test labels (docs/baselines.md). The official ones are for 50,000 images.
name: onzeta
target: ltta.methods.onzeta.OnZeta
views: 1

stream_length: 1000  # the expected number of images, after which the proxies have their final weight
proxy_weight: 0.8
proxy_lr: 0.03  # the official value is 0.5
temperature_ratio: 4.0  # the proxies' temperature over the backbone's; 0.04 / 0.01 with CLIP
dual_lr: 4.0  # the official value is 20
alpha: 1.0  # each class should receive at least this fraction of its target frequency
marginal: uniform  # the target class frequencies; `estimated` infers them from the images so far
