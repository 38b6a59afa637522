title: Flowers102
paper: Flowers
directory: oxford_flowers
images: jpg
layout: split_list
index_file: split_zhou_OxfordFlowers.json
num_classes: 102
num_test_images: 2463
templates:
- a photo of a {}, a type of flower.
descriptions: CuPL_prompts_flowers102.json
downloads:
- url: https://www.robots.ox.ac.uk/~vgg/data/flowers/102/102flowers.tgz
  checksum: md5:52808999861908f626f3c1f4e79d11fa
  unpack:
    jpg: jpg
- url: https://raw.githubusercontent.com/mariodoebler/test-time-adaptation/8b2ed63255d906b6b0afaefc6ae630b9ec4bdaa1/classification/datasets/other_lists/split_zhou_flowers102.json
  checksum: sha256:2f50c42fc1a17ca13c271cb4269b1347bdb43d2be672e34f74a4e4cbfbcca794
  save_as: split_zhou_OxfordFlowers.json
- url: https://raw.githubusercontent.com/zhangce01/DPE-CLIP/fecae5a50d7dc39fb944221be390201a56948416/gpt3_prompts/CuPL_prompts_flowers102.json
  checksum: sha256:904c8850eafeaa1cc60a0f55fab7bdc168af4b2d1e5cb5bd06c5d32cbbc9d676
  save_as: CuPL_prompts_flowers102.json
