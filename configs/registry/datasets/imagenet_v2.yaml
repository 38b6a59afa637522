title: ImageNet-V2
paper: ImageNet-V2
directory: imagenetv2
images: imagenetv2-matched-frequency-format-val
layout: index_directories
index_file: imagenet_synsets.txt
num_classes: 1000
num_test_images: 10000
templates:
- itap of a {}.
- a bad photo of the {}.
- a origami {}.
- a photo of the large {}.
- a {} in a video game.
- art of the {}.
- a photo of the small {}.
descriptions: CuPL_prompts_imagenet.json
downloads:
- url: https://huggingface.co/datasets/vaishaal/ImageNetV2/resolve/d626240be2538720e83103a0e1178d24aca8b12c/imagenetv2-matched-frequency.tar.gz
  checksum: sha256:f0c37fdf925916b19ea1323cd9a2208cdb6959ba2c32eef2a7fc393835c9ca7c
  unpack:
    imagenetv2-matched-frequency-format-val: imagenetv2-matched-frequency-format-val
- url: https://raw.githubusercontent.com/zhangce01/DPE-CLIP/fecae5a50d7dc39fb944221be390201a56948416/gpt3_prompts/CuPL_prompts_imagenet.json
  save_as: CuPL_prompts_imagenet.json
