# The official settings.
name: mta
target: ltta.methods.mta.MTA
paper: {name: MTA}
views: 64
augment: crop

lambda_q: 4.0  # weight of the agreement between the views' predictions
lambda_y: 0.2  # temperature of the inlier scores
balance: none  # class-prior adjustment of the logits of the views and of the mode
