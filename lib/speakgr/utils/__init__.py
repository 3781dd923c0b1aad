"""Helpers for files, processes, text and chat templates."""
