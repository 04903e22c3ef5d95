"""Object storage in an S3-compatible bucket. The endpoint and credentials come from the standard AWS configuration."""

import hashlib
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote

import boto3
import certifi
import pycurl
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from curation.store.object_storage import ObjectMissingError, ObjectStorage

_CLIENT_CONFIG = Config(
    connect_timeout=10,
    max_pool_connections=32,
    retries={"mode": "standard", "total_max_attempts": 3},
    signature_version="s3v4",
    # Facemill checks its own hashes, and many servers other than Amazon's refuse the newer checksums.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)


class S3Storage(ObjectStorage):
    """The objects under an `s3://bucket/prefix` URL."""

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._bucket, _, self._prefix = f"{self.url}/".removeprefix("s3://").partition("/")
        self._session = boto3.Session()
        with self._convert_errors():
            self._client = self._session.client("s3", config=_CLIENT_CONFIG)
        self._thread_local = threading.local()

    def get(self, key: str) -> bytes:
        with self._convert_errors():
            data = self._request_with_curl("GET", key)
            if data is None:
                response = self._client.get_object(**self._get_object_arguments(key))
                data = bytes(response["Body"].read())
            return data

    def put(self, key: str, data: bytes) -> None:
        with self._convert_errors():
            if self._request_with_curl("PUT", key, data) is None:
                self._client.put_object(**self._get_object_arguments(key), Body=data)

    def download(self, key: str, path: Path) -> None:
        with self._convert_errors():
            self._client.download_file(**self._get_object_arguments(key), Filename=str(path))

    def upload(self, key: str, path: Path) -> None:
        with self._convert_errors():
            self._client.upload_file(**self._get_object_arguments(key), Filename=str(path))

    def delete(self, key: str) -> None:
        with self._convert_errors():
            if self._request_with_curl("DELETE", key) is None:
                self._client.delete_object(**self._get_object_arguments(key))

    def list_objects(self, prefix: str) -> Iterator[tuple[str, str]]:
        for entry in self._paginate_items("list_objects_v2", f"{prefix}/", "Contents"):
            yield entry["Key"].removeprefix(f"{self._prefix}{prefix}/"), entry["ETag"]

    def purge(self) -> None:
        with self._convert_errors():
            for upload in self._list_multipart_uploads():
                self._client.abort_multipart_upload(Bucket=self._bucket, Key=upload["Key"], UploadId=upload["UploadId"])
            if self._client.get_bucket_versioning(Bucket=self._bucket).get("Status"):
                versions = self._paginate_items("list_object_versions", "", "Versions")
                old_versions = [version for version in versions if not version["IsLatest"]]
                delete_markers = list(self._paginate_items("list_object_versions", "", "DeleteMarkers"))
                for version in old_versions + delete_markers:
                    self._client.delete_object(Bucket=self._bucket, Key=version["Key"], VersionId=version["VersionId"])

    def _list_multipart_uploads(self) -> list[dict[str, Any]]:
        """Return the incomplete uploads under the prefix, filtered here because MinIO treats `Prefix` as a full key."""
        pages = self._client.get_paginator("list_multipart_uploads").paginate(Bucket=self._bucket)
        uploads = (upload for page in pages for upload in page.get("Uploads", ()))
        return [upload for upload in uploads if upload["Key"].startswith(self._prefix)]

    def _request_with_curl(self, method: str, key: str, body: bytes = b"") -> bytes | None:
        """Send one signed request with libcurl, and return the response body, or None unless it succeeded.

        This is the fast path: a Boto3 request takes a third of the time of analyzing a photo. On None, the caller
        repeats the request with Boto3, which handles errors, redirects and retries.
        """
        base_url = self._base_url
        credentials = self._session.get_credentials().get_frozen_credentials()
        curl = getattr(self._thread_local, "curl", None)
        if curl is None:
            curl = self._thread_local.curl = pycurl.Curl()
            curl.setopt(pycurl.AWS_SIGV4, f"aws:amz:{self._client.meta.region_name}:s3")
            curl.setopt(pycurl.CAINFO, os.environ.get("AWS_CA_BUNDLE") or certifi.where())
            curl.setopt(pycurl.NOSIGNAL, 1)
            curl.setopt(pycurl.CONNECTTIMEOUT, 10)
            curl.setopt(pycurl.TIMEOUT, 120)
        headers = [f"x-amz-content-sha256: {hashlib.sha256(body).hexdigest()}"]
        if credentials.token:
            headers.append(f"x-amz-security-token: {credentials.token}")
        if method == "PUT":
            headers.append("Content-Type: application/octet-stream")
            curl.setopt(pycurl.POSTFIELDS, body)
        else:
            curl.setopt(pycurl.HTTPGET, 1)
        curl.setopt(pycurl.CUSTOMREQUEST, method)
        curl.setopt(pycurl.URL, base_url + quote(key))
        curl.setopt(pycurl.USERNAME, credentials.access_key)
        curl.setopt(pycurl.PASSWORD, credentials.secret_key)
        curl.setopt(pycurl.HTTPHEADER, headers)
        try:
            data: bytes = curl.perform_rb()
        except pycurl.error:
            return None
        return data if curl.getinfo(pycurl.RESPONSE_CODE) in (200, 204) else None

    @cached_property
    def _base_url(self) -> str:
        """The HTTP URL of the prefix. It is cut from a presigned URL, so that Boto3's endpoint rules apply."""
        placeholder_key = "x"
        url: str = self._client.generate_presigned_url("get_object", self._get_object_arguments(placeholder_key))
        return url.partition("?")[0].removesuffix(placeholder_key)

    def _get_object_arguments(self, key: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + key}

    def _paginate_items(self, operation: str, prefix: str, field: str) -> Iterator[dict[str, Any]]:
        """Yield the items in `field` of each response page of the Boto3 listing `operation`."""
        with self._convert_errors():
            paginator = self._client.get_paginator(operation)
            for page in paginator.paginate(Bucket=self._bucket, Prefix=self._prefix + prefix):
                yield from page.get(field, ())

    @contextmanager
    def _convert_errors(self) -> Iterator[None]:
        try:
            yield
        except ClientError as error:
            if error.response.get("Error", {}).get("Code") in ("NoSuchKey", "404"):
                raise ObjectMissingError from None
            raise self.create_error(error) from error
        except (BotoCoreError, Boto3Error, ValueError) as error:
            raise self.create_error(error) from error
