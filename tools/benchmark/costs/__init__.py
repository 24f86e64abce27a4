"""The benchmark of `tools/bench-costs`."""
