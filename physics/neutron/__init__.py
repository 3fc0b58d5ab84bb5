"""Neutron instruments under McStas's names: describing, tracing, reading and designing them."""
