# Short names for backbones.
#   model, tag: the open_clip model name and pretrained tag.
#   paper: the name of the backbone in the published results.
#   validated_precisions: the reduced precisions that `precision=auto` may select on a CPU. Each was measured to lose at
#     most 0.3 points against float32 (docs/speed.md). A model without this key is checked against float32 on first use.
vit_b16: {model: ViT-B-16-quickgelu, tag: openai, paper: ViT-B/16, validated_precisions: [int8]}
rn50: {model: RN50-quickgelu, tag: openai, paper: RN50, validated_precisions: [int8]}
vit_b32: {model: ViT-B-32-quickgelu, tag: openai}
vit_l14: {model: ViT-L-14-quickgelu, tag: openai}
vit_h14: {model: ViT-H-14, tag: laion2b_s32b_b79k}
siglip_b16: {model: ViT-B-16-SigLIP, tag: webli}
siglip_l16: {model: ViT-L-16-SigLIP-256, tag: webli}
siglip2_b16: {model: ViT-B-16-SigLIP2, tag: webli, validated_precisions: [int8]}
metaclip_bigg: {model: ViT-bigG-14-quickgelu, tag: metaclip_fullcc}
