"""Files and datasets become records."""
