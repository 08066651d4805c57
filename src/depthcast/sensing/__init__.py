"""What a depth sensor's readings are worth."""
