"""What the commands print for a program to read."""

import json
from dataclasses import asdict


def print_json(value: object) -> None:
    """A dataclass, at any depth, becomes an object."""
    print(json.dumps(value, default=asdict, indent=1))
