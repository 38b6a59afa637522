"""The `ltta` command line: argument parsing and printing.

Each subcommand is a module of the same name that exposes `run_command(args)`. Slow imports such as torch are lazy, so
`--help` and argument errors return quickly.
"""
