"""Statistics, and the neutral form that every report takes."""
