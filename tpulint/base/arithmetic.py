"""Whole-number arithmetic on sizes."""


def is_bucket(size: int) -> bool:
    return size % 16 == 0 or size & (size - 1) == 0


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
