"""The conformance suite of pulsepack. It is a command, and has no Python interface."""
