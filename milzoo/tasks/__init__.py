"""Kinds of target. A task owns all that depends on the kind."""
