"""The reward ladder of the neutron families, and their calibrated instances."""
