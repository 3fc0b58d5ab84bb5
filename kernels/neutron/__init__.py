"""Ray transport of neutrons."""
