title: ImageNet-R
paper: ImageNet-R
directory: imagenet-rendition
images: imagenet-r
layout: synset_directories
index_file: imagenet_r_synsets.txt
num_classes: 200
num_test_images: 30000
templates:
- itap of a {}.
- a bad photo of the {}.
- a origami {}.
- a photo of the large {}.
- a {} in a video game.
- art of the {}.
- a photo of the small {}.
description_templates: ensemble
descriptions: CuPL_prompts_imagenet.json
downloads:
- url: https://people.eecs.berkeley.edu/~hendrycks/imagenet-r.tar
  unpack:
    imagenet-r: imagenet-r
- url: https://raw.githubusercontent.com/zhangce01/DPE-CLIP/fecae5a50d7dc39fb944221be390201a56948416/gpt3_prompts/CuPL_prompts_imagenet.json
  save_as: CuPL_prompts_imagenet.json
