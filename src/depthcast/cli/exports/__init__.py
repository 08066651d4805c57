"""The outputs of `depthcast export`, one a module."""
