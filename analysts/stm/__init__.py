"""The scanning tunnelling microscope."""
