"""The database, broker and store URLs of a cluster. They contain passwords, so they come from the environment."""

import os
import re
from dataclasses import dataclass

from curation.errors import FacemillError

DATABASE_URL_VARIABLE = "FACEMILL_DATABASE_URL"
BROKER_URL_VARIABLE = "FACEMILL_BROKER_URL"
STORE_URL_VARIABLE = "FACEMILL_STORE_URL"

_URL_FORMATS = {
    DATABASE_URL_VARIABLE: (r"postgres(ql)?://.+", "postgresql://USER:PASSWORD@HOST/DATABASE"),
    BROKER_URL_VARIABLE: (r"rediss?://.+", "redis://:PASSWORD@HOST:6379/0"),
    STORE_URL_VARIABLE: (r"s3://[\w.-]+(/.*)?|file:///.+", "s3://BUCKET/PREFIX or file:///SHARED/DIRECTORY"),
}
_CLUSTER_LIBRARIES = ("boto3", "celery", "psycopg", "redis")


@dataclass(frozen=True, repr=False)
class ServiceUrls:
    """An unset URL is empty. The valid combinations are none, `database` alone, and all three."""

    database: str = ""
    broker: str = ""
    store: str = ""

    @classmethod
    def from_environment(cls) -> "ServiceUrls":
        """Read and validate the URL variables. Errors omit the values, which may contain passwords."""
        urls = {name: os.environ.get(name, "").strip() for name in _URL_FORMATS}
        for name, (pattern, example) in _URL_FORMATS.items():
            if urls[name] and not re.fullmatch(pattern, urls[name]):
                raise FacemillError(f"{name} must have the form {example}.")
        missing_variables = [name for name, url in urls.items() if not url]
        if missing_variables and (urls[BROKER_URL_VARIABLE] or urls[STORE_URL_VARIABLE]):
            raise FacemillError(f"A cluster needs all three URLs. Set {' and '.join(missing_variables)} too.")
        if urls[DATABASE_URL_VARIABLE]:
            from importlib.util import find_spec

            if not all(map(find_spec, _CLUSTER_LIBRARIES)):
                raise FacemillError(f"{DATABASE_URL_VARIABLE} is set, so install Facemill with its `cluster` extra.")
        return cls(*urls.values())


def redact_url(url: str) -> str:
    """Return `url` without its user name, password and query string, for messages and logs."""
    base_url, _, query = url.partition("?")
    # An @ after a ? means that one of the two is inside a password.
    return re.sub("//.*", "//...", base_url) if "@" in query else re.sub("//.*@", "//", base_url)
