"""This package measures retrieval quality, language drift and the cost of training."""
