"""Selects the object storage implementation for a URL."""

from curation.store.object_storage import DirectoryStorage, ObjectStorage, get_client


def open_object_storage(url: str) -> ObjectStorage:
    """Return the storage at a `file:` or `s3:` URL."""
    if url.startswith("file:"):
        return get_client(DirectoryStorage, url)
    from curation.store.s3 import S3Storage  # only S3 needs boto3

    return get_client(S3Storage, url)
