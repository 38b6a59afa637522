# `preset=per_set`: the options that each method's authors tuned per dataset, by method and then by dataset.
# Results that use them are marked as tuned.

# Table 46 of the L-TTA paper. Its α, β and b are interpreted as lambda1, lambda2 and beta (BEM's β).
ltta:
  caltech101: {lambda1: 15, lambda2: 5, beta: 1, lr: 6.0e-4}
  pets: {lambda1: 4, lambda2: 7, beta: 1, lr: 5.0e-5}
  cars: {lambda1: 3, lambda2: 7, beta: 2, lr: 1.0e-4}
  flowers102: {lambda1: 2.5, lambda2: 5, beta: 1, lr: 1.0e-4}
  food101: {lambda1: 3, lambda2: 1, beta: 1, lr: 2.0e-4}
  sun397: {lambda1: 6, lambda2: 3, beta: 1, lr: 2.0e-3}
  dtd: {lambda1: 6, lambda2: 3, beta: 1, lr: 6.0e-4}
  eurosat: {lambda1: 3, lambda2: 8, beta: 1, lr: 5.0e-5}
  ucf101: {lambda1: 9, lambda2: 8, beta: 1, lr: 4.0e-4}
  aircraft: {lambda1: 6, lambda2: 2, beta: 1, lr: 6.0e-4}
  imagenet: {lambda1: 6, lambda2: 5, beta: 2, lr: 6.0e-4}
  imagenet_v2: {lambda1: 3, lambda2: 8, beta: 2, lr: 5.0e-4}
  imagenet_sketch: {lambda1: 7, lambda2: 7.4, beta: 2, lr: 6.0e-4}
  imagenet_a: {lambda1: 6, lambda2: 5, beta: 2, lr: 3.0e-4}
  imagenet_r: {lambda1: 3, lambda2: 8, beta: 2, lr: 6.0e-4}

# The official configs of L-TTA. Their code multiplies each learning rate by 5, which these values include.
ltta_official:
  caltech101: {lambda1: 15, lambda2: 5, lr: 3.0e-3}
  pets: {lambda1: 4, lambda2: 7, lr: 2.5e-4}
  cars: {lambda1: 3, lambda2: 7, lr: 5.0e-4}
  flowers102: {lambda1: 2.5, lambda2: 5, lr: 5.0e-4}
  food101: {lambda1: 3, lambda2: 1, lr: 1.0e-3}
  sun397: {lambda1: 6, lambda2: 3, lr: 1.0e-3}
  dtd: {lambda1: 6, lambda2: 3, lr: 3.0e-3}
  eurosat: {lambda1: 3, lambda2: 8, lr: 2.5e-4}
  ucf101: {lambda1: 9, lambda2: 8, lr: 2.0e-3}
  aircraft: {lambda1: 6, lambda2: 2, lr: 3.0e-3}
  imagenet: {lambda1: 6, lambda2: 5, lr: 3.0e-3}
  imagenet_v2: {lambda1: 3, lambda2: 8, lr: 2.5e-3}
  imagenet_sketch: {lambda1: 7, lambda2: 7.45, lr: 3.0e-3}
  imagenet_a: {lambda1: 6, lambda2: 5, lr: 1.5e-3, pool_output: true}
  imagenet_r: {lambda1: 3, lambda2: 8, lr: 3.0e-3}

# The baselines' official configs for ViT-B/16, including their numbers of views.
tda:
  imagenet: {alpha: 2, beta: 5}
  imagenet_a: {alpha: 2, beta: 5, views: 64}
  imagenet_v2: {alpha: 1, beta: 8, views: 64}
  imagenet_r: {alpha: 1, beta: 8, views: 64}
  imagenet_sketch: {alpha: 2.363, beta: 7.45, views: 64}
  aircraft: {alpha: 2, beta: 2}
  caltech101: {alpha: 5, beta: 5}
  cars: {alpha: 1, beta: 7}
  dtd: {alpha: 2, beta: 3}
  eurosat: {alpha: 4, beta: 8}
  flowers102: {alpha: 1, beta: 5}
  food101: {alpha: 1, beta: 1}
  pets: {alpha: 2, beta: 7}
  sun397: {alpha: 2, beta: 3}
  ucf101: {alpha: 3, beta: 8}
dpe:
  imagenet: {alpha: 6, beta: 5, lr: 0.0006, align: 0.5, views: 64}
  imagenet_a: {alpha: 6, beta: 5, lr: 0.0003, align: 2.5, pool_output: true, views: 64}
  imagenet_v2: {alpha: 3, beta: 8, lr: 0.0005, align: 0.5, views: 64}
  imagenet_r: {alpha: 3, beta: 8, lr: 0.0006, align: 0, views: 64}
  imagenet_sketch: {alpha: 7, beta: 7.45, lr: 0.0006, align: 0.2, views: 64}
  aircraft: {alpha: 6, beta: 2, lr: 0.0006, align: 0.2}
  caltech101: {alpha: 15, beta: 5, lr: 0.0006, align: 0.2}
  cars: {alpha: 3, beta: 7, lr: 0.0001, align: 1.5}
  dtd: {alpha: 6, beta: 3, lr: 0.0006, align: 0.2}
  eurosat: {alpha: 3, beta: 8, lr: 5.0e-05, align: 0.2}
  flowers102: {alpha: 2.5, beta: 5, lr: 0.0001, align: 0.2}
  food101: {alpha: 3, beta: 1, lr: 0.0002, align: 0.2}
  pets: {alpha: 4, beta: 7, lr: 5.0e-05, align: 0.2}
  sun397: {alpha: 6, beta: 3, lr: 0.0002, align: 0.2}
  ucf101: {alpha: 9, beta: 8, lr: 0.0004, align: 0.2}
dlae:
  imagenet: {alpha: 6, beta: 5, lr: 0.0006, align: 0.5, damping: 0.8, switch_bonus: 0.001, ageing: 0, views: 64}
  imagenet_a: {alpha: 6, beta: 5, lr: 0.0003, align: 2.5, pool_output: true, damping: 1, switch_bonus: 0.3, ageing: 1.0e-05, views: 64}
  imagenet_v2: {alpha: 3, beta: 8, lr: 0.0005, align: 0.5, damping: 2.5, switch_bonus: 0.5, ageing: 0.002, views: 64}
  imagenet_r: {alpha: 3, beta: 8, lr: 0.0006, align: 0, damping: 0.8, switch_bonus: 0.3, ageing: 1.0e-05, views: 64, augment: augmix}
  imagenet_sketch: {alpha: 7, beta: 7.45, lr: 0.0006, align: 0.2, damping: 3, switch_bonus: 1, ageing: 0.005, views: 64}
  aircraft: {alpha: 6, beta: 2, lr: 0.0006, align: 0.2, damping: 2.5, switch_bonus: 0.5, ageing: 0.005, views: 64, augment: augmix}
  caltech101: {alpha: 15, beta: 5, lr: 0.0006, align: 0.2, damping: 0.3, switch_bonus: 0.3, ageing: 0.0005}
  cars: {alpha: 3, beta: 7, lr: 0.0001, align: 1.5, damping: 3.2, switch_bonus: 0.5, ageing: 0.01, views: 64, augment: augmix}
  dtd: {alpha: 6, beta: 3, lr: 0.0006, align: 0.2, damping: 2, switch_bonus: 0.5, ageing: 0.02, views: 64, augment: augmix}
  eurosat: {alpha: 5, beta: 8, lr: 5.0e-05, align: 0.2, damping: 1, switch_bonus: 0.3, ageing: 1.0e-06}
  flowers102: {alpha: 8, beta: 5, lr: 0.0002, align: 0.2, damping: 2, switch_bonus: 0.5, ageing: 1.0e-05}
  food101: {alpha: 3, beta: 1, lr: 0.0002, align: 0.2, damping: 3, switch_bonus: 0.5, ageing: 0.005, views: 64, augment: augmix}
  pets: {alpha: 4, beta: 7, lr: 0.0001, align: 0.3, damping: 1, switch_bonus: 0, ageing: 1.0e-06}
  sun397: {alpha: 3, beta: 7, lr: 0.0001, align: 1.5, damping: 3.2, switch_bonus: 0.5, ageing: 0.01, views: 64, augment: augmix}
  ucf101: {alpha: 9, beta: 8, lr: 0.0004, align: 0.2, damping: 3, switch_bonus: 0.5, ageing: 1.0e-05, views: 64}
dota:
  imagenet: {rho: 0.005, eta: 0.2}
  imagenet_a: {rho: 0.02, eta: 0.5, views: 64}
  imagenet_v2: {rho: 0.01, eta: 0.1, views: 64}
  imagenet_r: {rho: 0.0025, eta: 0.3, views: 64}
  imagenet_sketch: {rho: 0.03, eta: 0.8, views: 64}
  aircraft: {rho: 0.01, eta: 0.2}
  caltech101: {rho: 0.02, eta: 0.3, epsilon: 0.002}
  cars: {rho: 0.01, eta: 0.3}
  dtd: {rho: 0.02, eta: 0.3}
  eurosat: {rho: 0.05, eta: 3}
  flowers102: {rho: 0.02, eta: 0.2}
  food101: {rho: 0.01, eta: 0.1, epsilon: 4.0e-05}
  pets: {rho: 0.02, eta: 0.3}
  sun397: {rho: 0.01, eta: 0.2}
  ucf101: {rho: 0.02, eta: 0.4}
adapt:
  imagenet: {softness: 20}
  imagenet_a: {softness: 40, views: 64}
  imagenet_v2: {softness: 30, views: 64}
  imagenet_r: {softness: 100, views: 64}
  imagenet_sketch: {softness: 20, views: 64}
  aircraft: {softness: 100}
  caltech101: {softness: 100}
  cars: {softness: 60}
  dtd: {softness: 60}
  eurosat: {softness: 100}
  flowers102: {softness: 60}
  food101: {softness: 100}
  pets: {softness: 100}
  sun397: {softness: 60}
  ucf101: {softness: 70}
