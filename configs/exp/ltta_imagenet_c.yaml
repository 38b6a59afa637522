# @package _global_
# python train.py +exp=ltta_imagenet_c
# The cross-domain datasets with 17 ImageNet-C corruptions at severity 5. It needs the extra `corruptions`.
# Each corruption is encoded separately, so expect 17 times the cost of one imbalance ratio of ltta_cdb, and much
# lower scores.
name: ltta_imagenet_c
imbalances: [10]
corruptions:
  [gaussian_noise:5, shot_noise:5, impulse_noise:5, speckle_noise:5, defocus_blur:5, glass_blur:5, motion_blur:5,
   zoom_blur:5, snow:5, frost:5, fog:5, brightness:5, contrast:5, jpeg_compression:5, pixelate:5, saturate:5,
   elastic_transform:5]
