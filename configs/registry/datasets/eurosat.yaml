title: EuroSAT
paper: EuroSAT
directory: eurosat
images: '2750'
layout: split_list
index_file: split_zhou_EuroSAT.json
num_classes: 10
num_test_images: 8100
templates:
- a centered satellite photo of {}.
descriptions: CuPL_prompts_eurosat.json
downloads:
- url: https://huggingface.co/datasets/torchgeo/eurosat/resolve/c877bcd43f099cd0196738f714544e355477f3fd/EuroSAT.zip
  checksum: md5:c8fa014336c82ac7804f0398fcb19387
  unpack:
    '2750': '2750'
- url: https://raw.githubusercontent.com/mariodoebler/test-time-adaptation/8b2ed63255d906b6b0afaefc6ae630b9ec4bdaa1/classification/datasets/other_lists/split_zhou_eurosat.json
  checksum: sha256:541503a77d0b26b735d85ec7a3e672804fe0aa466c2e5f07da772cc6c0af8ad2
  save_as: split_zhou_EuroSAT.json
- url: https://raw.githubusercontent.com/zhangce01/DPE-CLIP/fecae5a50d7dc39fb944221be390201a56948416/gpt3_prompts/CuPL_prompts_eurosat.json
  checksum: sha256:c1831f13dff8f8f2b6e3121b122b4e40582ccc1274537c3f9023641d35d07234
  save_as: CuPL_prompts_eurosat.json
