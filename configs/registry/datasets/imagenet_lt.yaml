title: ImageNet-LT
directory: imagenet
images: images
layout: path_lists
index_file: ImageNet_LT_test.txt
num_classes: 1000
num_test_images: 50000
templates:
- a photo of a {}.
downloads:
- url: https://raw.githubusercontent.com/facebookresearch/classifier-balancing/f162adef63fdf592d0b8a0f6e52bc481fc08785f/data/ImageNet_LT/ImageNet_LT_test.txt
  checksum: sha256:d1590191cf8a71fada7b1aaedaa2d139a2aea93ff2f1b755319d0bd8dbaa55d5
  save_as: ImageNet_LT_test.txt
- url: https://raw.githubusercontent.com/facebookresearch/classifier-balancing/f162adef63fdf592d0b8a0f6e52bc481fc08785f/data/ImageNet_LT/ImageNet_LT_val.txt
  checksum: sha256:9af7ba688acf9532ff5845a8fb14a1e97fdc4c51ac48bc72c08ea9c3f7ff142e
  save_as: ImageNet_LT_val.txt
- url: https://raw.githubusercontent.com/facebookresearch/classifier-balancing/f162adef63fdf592d0b8a0f6e52bc481fc08785f/data/ImageNet_LT/ImageNet_LT_train.txt
  checksum: sha256:efdbdad4f050237c310b2f354cf95a8b1d7c8d57a63c4ea4bb6bf2bcb012f37f
  save_as: ImageNet_LT_train.txt
manual_instructions: >-
  Sign in at https://image-net.org and download ILSVRC2012, so that {directory}/images/train/n01440764 and
  {directory}/images/val/n01440764 exist.
