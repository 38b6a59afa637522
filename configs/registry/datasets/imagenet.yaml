title: ImageNet
paper: ImageNet
directory: imagenet
images: images/val
train_images: images/train
layout: synset_directories
index_file: imagenet_synsets.txt
num_classes: 1000
num_test_images: 50000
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
- url: https://raw.githubusercontent.com/zhangce01/DPE-CLIP/fecae5a50d7dc39fb944221be390201a56948416/gpt3_prompts/CuPL_prompts_imagenet.json
  save_as: CuPL_prompts_imagenet.json
manual_instructions: >-
  Sign in at https://image-net.org, download the ILSVRC2012 validation images and sort them into one directory per
  synset, so that {directory}/images/val/n01440764 exists.
