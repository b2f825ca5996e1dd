"""Trained models on new slides: predictions and heatmaps."""
