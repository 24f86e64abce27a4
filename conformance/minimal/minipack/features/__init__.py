"""spec/features.md."""
