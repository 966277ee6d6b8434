"""Thin layers that let other code bases use the operators: `mst` and `deepinv`."""
