"""Take the checksums that record what a stored result was computed from."""

import hashlib
import json

Checksums = dict[str, str]  # by the name of what each was taken of


def checksum(value: object) -> str:
    """Return the SHA-256 of anything that fits in JSON."""
    digest = hashlib.sha256()
    for piece in json.JSONEncoder().iterencode(value):
        digest.update(piece.encode())
    return digest.hexdigest()
