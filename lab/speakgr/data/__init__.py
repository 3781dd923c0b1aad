"""Records become training material."""
