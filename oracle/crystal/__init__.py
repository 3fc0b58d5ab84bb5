"""What a set of views determines, and where to put the cameras."""
