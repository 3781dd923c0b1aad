"""Retrieval quality, language drift, and what they cost."""
