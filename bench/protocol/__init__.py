"""What is to be run: suites, settings, splits, poolers with their options, and limits."""
