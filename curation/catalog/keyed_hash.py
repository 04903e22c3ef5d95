"""Hashes keyed with the project's secret, so that the hashes of two projects cannot be correlated."""

import hashlib
import secrets

from sqlalchemy import Connection, insert, select

from curation.catalog.tables.provenance import ProjectSecret


def get_or_create_key(connection: Connection) -> bytes:
    """Return the project's secret key. On first use it is generated, and `connection` must be a write transaction."""
    key = connection.scalar(select(ProjectSecret.key))
    if key is None:
        key = secrets.token_bytes(32)
        connection.execute(insert(ProjectSecret).values(id=1, key=key))
    return key


def compute_keyed_hash(key: bytes, purpose: str, text: str) -> bytes:
    """Return the 16-byte BLAKE2b digest of `text`. `purpose`, at most 16 bytes, separates the hash's domains."""
    data = text.encode(errors="surrogatepass")
    return hashlib.blake2b(data, key=key, person=purpose.encode(), digest_size=16).digest()
