"""Ready-made features and labels, in place of slides. See docs/download.md."""
