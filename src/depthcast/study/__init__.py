"""Episodes, scores, verdicts and seals."""
