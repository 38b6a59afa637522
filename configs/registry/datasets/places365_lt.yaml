title: Places365-LT
directory: places365
images: places365_standard
layout: path_lists
index_file: Places_LT_test.txt
num_classes: 365
num_test_images: 36500
templates:
- a photo of a {}.
downloads:
- url: https://raw.githubusercontent.com/facebookresearch/classifier-balancing/f162adef63fdf592d0b8a0f6e52bc481fc08785f/data/Places_LT/Places_LT_test.txt
  checksum: sha256:44eee8441c8098c59195465abede425721bc35525d75209f9433b161a6eb37bc
  save_as: Places_LT_test.txt
- url: https://raw.githubusercontent.com/facebookresearch/classifier-balancing/f162adef63fdf592d0b8a0f6e52bc481fc08785f/data/Places_LT/Places_LT_val.txt
  checksum: sha256:719e3cf3766c09134ea28f56f1036c78def511ac1ed2c2532a6beef78f2439ba
  save_as: Places_LT_val.txt
- url: https://raw.githubusercontent.com/facebookresearch/classifier-balancing/f162adef63fdf592d0b8a0f6e52bc481fc08785f/data/Places_LT/Places_LT_train.txt
  checksum: sha256:726c4871dcbf07ce2f857703bfe32e9a83ffbf52d704239f6d95c4f4f4c247f7
  save_as: Places_LT_train.txt
manual_instructions: >-
  Download Places365-Standard with one directory per class from http://places2.csail.mit.edu, so that
  {directory}/places365_standard/train/airfield and {directory}/places365_standard/val/airfield exist.
