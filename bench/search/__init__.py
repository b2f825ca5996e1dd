"""Sweeps and tuning, with Optuna."""
