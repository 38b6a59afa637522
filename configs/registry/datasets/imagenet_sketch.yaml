title: ImageNet-Sketch
paper: ImageNet-S
directory: imagenet-sketch
images: images
layout: synset_directories
index_file: imagenet_synsets.txt
num_classes: 1000
num_test_images: 50889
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
- url: https://raw.githubusercontent.com/zhangce01/DPE-CLIP/fecae5a50d7dc39fb944221be390201a56948416/gpt3_prompts/CuPL_prompts_imagenet.json
  save_as: CuPL_prompts_imagenet.json
manual_instructions: >-
  Download the archive linked from https://github.com/HaohanWang/ImageNet-Sketch, extract it and rename its directory
  so that {directory}/images/n01440764 exists.
