"""`auto`, the default method, with its network."""
