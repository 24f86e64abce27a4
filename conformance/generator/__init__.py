"""Builds the cases with an encoder of its own. Run `python -m generator` in the folder above."""
