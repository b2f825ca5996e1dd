"""Building blocks of poolers and models."""
