"""Interactive review of a labelled directory: the `Review` API, and the web app of `ltta review`.

`review.Review` combines the other modules:

- `edit_store` saves each correction and audit answer to the state's journal, and can undo it.
- `snapshot` is an immutable view of all labels, which any thread can read while the method refits.
- `similarity` reduces the embeddings to features, and orders the images so that similar ones are adjacent.
- `selection` picks the images whose answers help most.
- `audit` samples images and estimates the accuracy and the class counts, with `intervals`.

`web` serves a review to a browser.
"""
