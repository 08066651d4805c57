"""Generated rooms with exact truth."""
