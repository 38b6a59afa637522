# The official settings for a vision transformer. For a ResNet, the official lr is 2.5e-4.
name: sar
target: ltta.methods.sar.SAR
needs: [pixels]
views: 1

lr: 1.0e-3
margin: 0.4  # entropy below which an image is reliable, as a fraction of the maximum entropy
reset_below: 0.2  # the pretrained weights are restored when the moving average of the loss is below this
batch_size: 64
