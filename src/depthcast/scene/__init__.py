"""A fitted scene, and its file."""
