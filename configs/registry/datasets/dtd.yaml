title: DTD
paper: DTD
directory: dtd
images: images
layout: split_list
index_file: split_zhou_DescribableTextures.json
num_classes: 47
num_test_images: 1692
templates:
- '{} texture.'
descriptions: CuPL_prompts_dtd.json
downloads:
- url: https://www.robots.ox.ac.uk/~vgg/data/dtd/download/dtd-r1.0.1.tar.gz
  checksum: md5:fff73e5086ae6bdbea199a49dfb8a4c1
  unpack:
    dtd/images: images
- url: https://raw.githubusercontent.com/mariodoebler/test-time-adaptation/8b2ed63255d906b6b0afaefc6ae630b9ec4bdaa1/classification/datasets/other_lists/split_zhou_dtd.json
  checksum: sha256:f26ebeccd2b58e68d70f07a0dc39fe49bf7b69024bac34396b954dfd87969c38
  save_as: split_zhou_DescribableTextures.json
- url: https://raw.githubusercontent.com/zhangce01/DPE-CLIP/fecae5a50d7dc39fb944221be390201a56948416/gpt3_prompts/CuPL_prompts_dtd.json
  checksum: sha256:b5d2ae76c1e8e5ded0df87d70aa60ce78730060ae65d7b36c30034457b8cfbe8
  save_as: CuPL_prompts_dtd.json
