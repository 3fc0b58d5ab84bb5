"""From centroids or pixels to a crystal structure."""
