"""The training loop, and its recovery when memory runs out."""
