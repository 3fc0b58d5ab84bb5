"""Crystals, their symmetry, and the cameras that draw them."""
