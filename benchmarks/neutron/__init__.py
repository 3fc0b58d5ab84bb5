"""Baselines, probes and studies of the neutron suite."""
