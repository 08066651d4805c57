"""Compare methods on captures: episodes, scores, and a report."""
