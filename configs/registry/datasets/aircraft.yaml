title: FGVC Aircraft
paper: Aircraft
directory: fgvc_aircraft
images: images
layout: variant_list
index_file: variants.txt
num_classes: 100
num_test_images: 3333
templates:
- a photo of a {}, a type of aircraft.
descriptions: CuPL_prompts_fgvcaircraft.json
downloads:
- url: https://www.robots.ox.ac.uk/~vgg/data/fgvc-aircraft/archives/fgvc-aircraft-2013b.tar.gz
  unpack:
    fgvc-aircraft-2013b/data/variants.txt: variants.txt
    fgvc-aircraft-2013b/data/images_variant_train.txt: images_variant_train.txt
    fgvc-aircraft-2013b/data/images_variant_val.txt: images_variant_val.txt
    fgvc-aircraft-2013b/data/images_variant_test.txt: images_variant_test.txt
    fgvc-aircraft-2013b/data/images: images
- url: https://raw.githubusercontent.com/zhangce01/DPE-CLIP/fecae5a50d7dc39fb944221be390201a56948416/gpt3_prompts/CuPL_prompts_fgvcaircraft.json
  checksum: sha256:3d0733867fa1e30a229639df9528d9da3fe11b9cf56c0cd6eda11688d9a31393
  save_as: CuPL_prompts_fgvcaircraft.json
