"""Files and pictures for users."""
