"""Agents, controls and studies of the crystal suite."""
