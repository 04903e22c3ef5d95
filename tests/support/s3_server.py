"""`python s3_server.py PORT DIRECTORY` serves S3.

While DIRECTORY/full exists, each write is refused and counted there, except the store's generation, so that `collect`
reaches its downloads. While DIRECTORY/stalled exists, reads of photos wait.
Like MinIO, it lists no multipart upload for a directory prefix.
"""

import logging
import sys
import time
from pathlib import Path

from moto.server import create_backend_app
from werkzeug.serving import run_simple
from werkzeug.wrappers import Request, Response

EMPTY_UPLOADS_XML = "<ListMultipartUploadsResult><IsTruncated>false</IsTruncated></ListMultipartUploadsResult>"
STORAGE_FULL_XML = "<Error><Code>StorageFull</Code><Message>No space left on device</Message></Error>"


def main(port, flag_directory):
    s3_app = create_backend_app("s3")
    full_flag = Path(flag_directory, "full")
    stalled_flag = Path(flag_directory, "stalled")

    def handle_request(environ, start_response):
        while environ["REQUEST_METHOD"] == "GET" and "/photos/" in environ["PATH_INFO"] and stalled_flag.exists():
            time.sleep(0.05)
        query = Request(environ).args
        if environ["REQUEST_METHOD"] == "GET" and "uploads" in query and query.get("prefix", "").endswith("/"):
            return Response(EMPTY_UPLOADS_XML, mimetype="application/xml")(environ, start_response)
        if environ["REQUEST_METHOD"] in ("PUT", "POST") and not environ["PATH_INFO"].endswith("/generation"):
            try:
                with full_flag.open("r+") as counter_file:
                    counter_file.seek(0, 2)
                    counter_file.write(".")
            except FileNotFoundError:
                return s3_app(environ, start_response)
            Request(environ).get_data()
            return Response(STORAGE_FULL_XML, 507, mimetype="application/xml")(environ, start_response)
        return s3_app(environ, start_response)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    run_simple("127.0.0.1", int(port), handle_request, threaded=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
