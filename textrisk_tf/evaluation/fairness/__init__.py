"""Evidence on fairness: predictions by protected group, and the terms that may stand for a protected attribute."""
