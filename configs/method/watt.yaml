# The official settings of the sequential variant: 80 optimizer steps through the image encoder per batch.
name: watt
target: ltta.methods.watt.WATT
paper: {name: WATT}
needs: [pixels]
views: 1
templates:
  ["a photo of a {}", "itap of a {}", "a bad photo of the {}.", "a origami {}.", "a photo of the large {}.",
   "a {} in a video game.", "art of the {}.", "a photo of the small {}."]

lr: 1.0e-4
steps: 2  # optimizer steps per template and round
rounds: 5  # averaging rounds; the official parallel variant uses 50
parallel: false  # start each template from the last average instead of the previous template's result
batch_size: 128
