"""Atoms from noisy centroids, with symmetry as a hypothesis that the data may overrule."""
