"""The neutron design tasks."""
