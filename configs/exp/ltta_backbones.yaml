# @package _global_
# python train.py +exp=ltta_backbones
# The six backbones of the L-TTA paper. Their weights total about 19 GB, and the larger ones need a GPU.
# For RN50 and ViT-B/16, the summary table includes the paper's results.
name: ltta_backbones
imbalances: [10]
backbones: [rn50, vit_b16, vit_l14, vit_h14, siglip_l16, metaclip_bigg]
