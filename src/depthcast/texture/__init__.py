"""A texture for a mesh, from the photos. docs/export.md gives the method."""
