"""The web app of `ltta review`: a `server` for the `app`'s routes and the files in `static/`.

`access` guards every request, `payloads` converts a review to JSON, and the `worker` relabels in the background.
"""
