name: zero_shot
target: ltta.methods.zero_shot.ZeroShot
paper: {name: CLIP, prompts: plain}
views: 1
