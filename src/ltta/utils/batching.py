"""Splitting sequences into chunks. For plain iterables, use `itertools.batched`."""

from collections.abc import Iterator


def iterate_slices(length: int, size: int, start: int = 0) -> Iterator[slice]:
    """Yield consecutive slices of `size` elements that cover the indices from `start` to `length`."""
    for offset in range(start, length, size):
        yield slice(offset, offset + size)


def round_to_whole_batches(chunk_size: int, batch_size: int) -> int:
    """Round `chunk_size` down to a multiple of `batch_size`, but to at least one batch."""
    return batch_size * max(1, chunk_size // batch_size)
