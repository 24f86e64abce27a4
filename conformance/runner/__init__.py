"""Gives cases to an adapter and judges its answers, with the standard library alone."""
