title: UCF101
paper: UCF101
directory: ucf101
images: UCF-101-midframes
layout: split_list
index_file: split_zhou_UCF101.json
num_classes: 101
num_test_images: 3783
templates:
- a photo of a person doing {}.
descriptions: CuPL_prompts_ucf101.json
downloads:
- url: https://raw.githubusercontent.com/mariodoebler/test-time-adaptation/8b2ed63255d906b6b0afaefc6ae630b9ec4bdaa1/classification/datasets/other_lists/split_zhou_ucf101.json
  checksum: sha256:d78cb834f7c5792ceaff2c5ee2d7c76a9e4086e48a3a6b01232989d29cbefdd8
  save_as: split_zhou_UCF101.json
- url: https://raw.githubusercontent.com/zhangce01/DPE-CLIP/fecae5a50d7dc39fb944221be390201a56948416/gpt3_prompts/CuPL_prompts_ucf101.json
  checksum: sha256:67b6e7494737ca1133d17812192a4573c5c6fd19b8e85fe973af00ecc96dcf0d
  save_as: CuPL_prompts_ucf101.json
manual_instructions: >-
  Download UCF-101-midframes.zip from https://drive.google.com/file/d/10Jqome3vtUA2keJkNanAiFpgbyC9Hc2O/view and
  extract it in {directory}.
