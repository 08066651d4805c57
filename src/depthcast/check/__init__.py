"""Finding what is wrong with a capture."""
