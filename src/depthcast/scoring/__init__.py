"""Episodes, scores and statistics."""
