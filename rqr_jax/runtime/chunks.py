"""Passes over many rows whose temporaries do not grow with the rows."""

_CHUNK_VALUES = 2**21


def row_chunks(rows: int, values_per_row: int) -> list[slice]:
    size = max(_CHUNK_VALUES // max(values_per_row, 1), 1)
    return [slice(first, first + size) for first in range(0, max(rows, 1), size)]


def largest_divisor(number: int, most: int) -> int:
    """For batches of one size, which compile once."""
    return next(divisor for divisor in range(min(number, max(most, 1)), 0, -1) if number % divisor == 0)
