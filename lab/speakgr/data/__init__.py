"""This package turns documents and queries into training and evaluation data."""
