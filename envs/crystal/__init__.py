"""Naming a crystal's symmetry from views of it."""
