"""Labelling of a user's own images: the Python API and the implementation of `ltta label`.

Both entry points drive a `LabellingSession`:

- `labeller.Labeller` is the Python API. It validates its `arguments` and converts its `inputs` to batches.
- `directory.label_directory` is the command. It tracks files with `job`, applies the user's `review`, and writes
  `outputs`, which consist of a `label_table` and a `gallery` of `thumbnails`.

A `review` reads `examples` and edited tables with `table_reader`, finds each row's image from its `row_id` with
`identification`, and derives `edits`. `user_data` carries the user's own columns over to the new table.

A `session` combines the remaining modules:

- `config` defines what is computed: classes, prompts, method and backbone. `defaults` fills in the omitted ones.
- `assembly` builds the encoders and the method from a config.
- `predictor` runs the method over batches and returns a `label.Label` per image.
- `corrections` holds the user's labels by content hash.
- `class_changes` validates a request to add, rename or remove classes.
- `state` stores a session in a file, and `migrations` converts the files of earlier releases.
  `state_merge` keeps the corrections that another process has written to that file. The `journal` beside it
  holds the latest edits and the `audit_record` of a review.
"""
