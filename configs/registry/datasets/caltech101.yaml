title: Caltech101
paper: Caltech
directory: caltech-101
images: 101_ObjectCategories
layout: split_list
index_file: split_zhou_Caltech101.json
num_classes: 100
num_test_images: 2465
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
descriptions: CuPL_prompts_caltech101.json
downloads:
- url: https://data.caltech.edu/records/mzrjq-6wc02/files/caltech-101.zip
  checksum: md5:3138e1922a9193bfa496528edbbc45d0
  inner_archive: caltech-101/101_ObjectCategories.tar.gz
  unpack:
    101_ObjectCategories: 101_ObjectCategories
- url: https://raw.githubusercontent.com/mariodoebler/test-time-adaptation/8b2ed63255d906b6b0afaefc6ae630b9ec4bdaa1/classification/datasets/other_lists/split_zhou_caltech101.json
  checksum: sha256:52ce83205ff8ff8a1a18119aad6376120ae35c36e783a984bc560cbf10e73fa5
  save_as: split_zhou_Caltech101.json
- url: https://raw.githubusercontent.com/zhangce01/DPE-CLIP/fecae5a50d7dc39fb944221be390201a56948416/gpt3_prompts/CuPL_prompts_caltech101.json
  checksum: sha256:b5c3f52be95a1e450c4ebbac1fd0d2644a5d2efc2bac15e1a82cad587fdd09f6
  save_as: CuPL_prompts_caltech101.json
