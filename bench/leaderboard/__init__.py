"""Leaderboards: what they store, what they conclude, and how they are written out."""
