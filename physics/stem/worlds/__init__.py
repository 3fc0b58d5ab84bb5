"""Specimens with hidden truth, whose tiles are rendered on the device on demand."""
