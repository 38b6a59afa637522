"""Export of a label state as class directories, XMP sidecars or Label Studio tasks.

`Exporter` is the entry point. `selection` matches the files of a directory to their stored labels, and `directories`,
`sidecars` and `label_studio` each write one format, through `output_directory`.
"""
