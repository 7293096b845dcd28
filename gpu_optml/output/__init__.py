"""The files that a run writes. Only the first rank touches them."""
