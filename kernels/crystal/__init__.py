"""Array code for orthographic views of crystals."""
