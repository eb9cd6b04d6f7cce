"""The ranges of a program's values, and what rounding does to them."""
