"""Gives cases to an adapter and judges its answers. Stored cases need the standard library alone."""
