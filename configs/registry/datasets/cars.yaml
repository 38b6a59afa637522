title: Stanford Cars
paper: Cars
directory: stanford_cars
images: .
test_directory: cars_test
layout: split_list
index_file: split_zhou_StanfordCars.json
num_classes: 196
num_test_images: 8041
templates:
- a photo of a {}.
description_templates:
- a photo of a {}.
- A {} featuring a wide range of color options for easy selection.
descriptions: CuPL_prompts_stanfordcars.json
downloads:
- url: https://raw.githubusercontent.com/mariodoebler/test-time-adaptation/8b2ed63255d906b6b0afaefc6ae630b9ec4bdaa1/classification/datasets/other_lists/split_zhou_stanford_cars.json
  checksum: sha256:40acee7aa65c8e4727a32d90e884b7c3f8960b523422317e163f7af65432959d
  save_as: split_zhou_StanfordCars.json
- url: https://raw.githubusercontent.com/zhangce01/DPE-CLIP/fecae5a50d7dc39fb944221be390201a56948416/gpt3_prompts/CuPL_prompts_stanfordcars.json
  checksum: sha256:8b84424728b57442cbe190b0d996fda7a16fbb8ac42617911c61fea8f1496a53
  save_as: CuPL_prompts_stanfordcars.json
manual_instructions: >-
  Stanford no longer serves the images. Get cars_test.tgz and cars_train.tgz from a mirror that you trust, and extract
  them so that {directory}/cars_test/00001.jpg and {directory}/cars_train/00001.jpg exist.
