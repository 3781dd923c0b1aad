"""Train a generative retriever that can still speak. docs/api.md lists the public names."""

__version__ = "0.2.0"
