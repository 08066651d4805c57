"""What a scene keeps of its frames, and the space and surfaces that they show."""
