title: Food101
paper: Food101
directory: food-101
images: images
layout: split_list
index_file: split_zhou_Food101.json
num_classes: 101
num_test_images: 30300
templates:
- a photo of {}, a type of food.
descriptions: CuPL_prompts_food101.json
downloads:
- url: http://data.vision.ee.ethz.ch/cvl/food-101.tar.gz
  checksum: md5:85eeb15f3717b99a5da872d97d918f87
  unpack:
    food-101/images: images
- url: https://raw.githubusercontent.com/mariodoebler/test-time-adaptation/8b2ed63255d906b6b0afaefc6ae630b9ec4bdaa1/classification/datasets/other_lists/split_zhou_food101.json
  checksum: sha256:7c3d456c4f348255e1a363e0ea5118318936488f3ec20d83758e0ee67cb9037c
  save_as: split_zhou_Food101.json
- url: https://raw.githubusercontent.com/zhangce01/DPE-CLIP/fecae5a50d7dc39fb944221be390201a56948416/gpt3_prompts/CuPL_prompts_food101.json
  checksum: sha256:0aed280ca518c37abec6b1c85a6093b8f9993988df1581bda59805b541694735
  save_as: CuPL_prompts_food101.json
