# Short names for auxiliary encoders: image-only models that a method may use in addition to its backbone.
#   source: `timm:REPOSITORY` or `timm:DIRECTORY`.
#   validated_precisions: as in backbones.yaml.
dinov2_s: {source: "timm:timm/vit_small_patch14_dinov2.lvd142m", validated_precisions: [int8]}
dinov2_b: {source: "timm:timm/vit_base_patch14_dinov2.lvd142m"}
