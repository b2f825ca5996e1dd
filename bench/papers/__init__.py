"""The papers' tables, with our results beside the published ones. See docs/reproduction.md."""
