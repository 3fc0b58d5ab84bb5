"""The scanning tunnelling microscope, in nm, eV, V, s, nA and pN."""
