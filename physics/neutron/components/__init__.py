"""The McStas components that the native engine has."""
