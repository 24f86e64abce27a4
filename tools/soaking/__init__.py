"""The soak: a simulated trainer, the real pulsepack, and a model of what must survive. See tools/soak."""
