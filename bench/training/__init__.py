"""The training loop, with its batches, optimiser and checkpoints."""
