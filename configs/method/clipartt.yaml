# The official settings: 10 optimizer steps through the image encoder per batch.
name: clipartt
target: ltta.methods.clipartt.CLIPArTT
paper: {name: CLIPArTT}
needs: [pixels]
views: 1
templates: ["a photo of a {}"]

lr: 1.0e-3
steps: 10
guesses: 3  # number of top classes named in each image's prompt
batch_size: 128
