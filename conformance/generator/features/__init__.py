"""Sweeps of the named features, each crossed with the rest of the format."""
