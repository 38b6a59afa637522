title: Oxford Pets
paper: Pets
directory: oxford_pets
images: images
layout: split_list
index_file: split_zhou_OxfordPets.json
num_classes: 37
num_test_images: 3669
templates:
- a photo of a {}, a type of pet.
descriptions: CuPL_prompts_oxfordpets.json
downloads:
- url: https://www.robots.ox.ac.uk/~vgg/data/pets/data/images.tar.gz
  checksum: md5:5c4f3ee8e5d25df40f4fd59a7f44e54c
  unpack:
    images: images
- url: https://raw.githubusercontent.com/mariodoebler/test-time-adaptation/8b2ed63255d906b6b0afaefc6ae630b9ec4bdaa1/classification/datasets/other_lists/split_zhou_oxford_pets.json
  checksum: sha256:d7f3ffe65b3919f95132e51422894ae18686b83c331fd8c0adcdc3dc2de6301e
  save_as: split_zhou_OxfordPets.json
- url: https://raw.githubusercontent.com/zhangce01/DPE-CLIP/fecae5a50d7dc39fb944221be390201a56948416/gpt3_prompts/CuPL_prompts_oxfordpets.json
  checksum: sha256:f393a01f911ceed70458d1b7fa3b8f2df2148732210b3783488f2efecc672c95
  save_as: CuPL_prompts_oxfordpets.json
