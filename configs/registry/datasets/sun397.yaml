title: SUN397
paper: SUN397
directory: sun397
images: SUN397
layout: split_list
index_file: split_zhou_SUN397.json
num_classes: 397
num_test_images: 19850
templates:
- a photo of a {}.
description_templates:
- itap of a {}.
- a bad photo of the {}.
- a origami {}.
- a photo of the large {}.
- a {} in a video game.
- art of the {}.
- a photo of the small {}.
descriptions: CuPL_prompts_sun397.json
downloads:
- url: https://raw.githubusercontent.com/mariodoebler/test-time-adaptation/8b2ed63255d906b6b0afaefc6ae630b9ec4bdaa1/classification/datasets/other_lists/split_zhou_sun397.json
  checksum: sha256:9847f9ef611008073ac42adee6614bbb83f877cfbcfbd3115fc8284e0c8c1c47
  save_as: split_zhou_SUN397.json
- url: https://raw.githubusercontent.com/zhangce01/DPE-CLIP/fecae5a50d7dc39fb944221be390201a56948416/gpt3_prompts/CuPL_prompts_sun397.json
  checksum: sha256:b6e2c68f1cfaad78a725de1aea337cea8f5481402708225bcecbe8ce8b436967
  save_as: CuPL_prompts_sun397.json
manual_instructions: >-
  Princeton no longer serves the images. Get SUN397.tar.gz from a mirror that keeps its layout, and extract it so that
  {directory}/SUN397/a/abbey exists.
