"""spec/loco.md."""
