"""A splat of a whole capture: the published TTT, with what it leaves fixed set free."""
