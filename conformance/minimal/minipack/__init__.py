"""A second implementation of pulsepack, written from the specification alone. See ../README.md."""
