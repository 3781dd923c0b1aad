"""The training loop, its checkpoints, and its recovery when memory runs out."""
