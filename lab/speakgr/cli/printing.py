"""Print a command's results for another program to read."""

import json
from dataclasses import asdict


def print_json(value: object) -> None:
    """Print a value as JSON. A dataclass, at any depth, becomes an object."""
    print(json.dumps(value, default=asdict, indent=1))
