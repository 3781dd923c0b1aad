"""This package reads files and published datasets into corpora, histories and benchmarks."""
