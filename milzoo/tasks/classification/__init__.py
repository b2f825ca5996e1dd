"""Predicting a class."""
