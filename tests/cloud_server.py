"""A small object store on loopback that answers the reading requests of S3, Google Cloud Storage and Azure."""

import base64
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit
from xml.sax.saxutils import escape

SECRET = base64.b64encode(b"not a real secret").decode().rstrip("=") + "="
PAGE_SIZE = 7
_HTTP_DATE, _ISO_DATE = "Mon, 01 Jan 2024 00:00:00 GMT", "2024-01-01T00:00:00.000Z"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, objects = urlsplit(self.path), self.server.objects
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        bucket, _, key = unquote(url.path).lstrip("/").partition("/")
        if bucket != "cars":
            return self.answer(403, f"Denied: {self.headers['Authorization']} {self.path}".encode())
        if not key:
            return self.answer(200, self.page(query).encode())
        if key not in objects:
            return self.answer(404, b"")
        if self.command == "GET":
            self.server.fetched.append(key)
        return self.answer(200, objects[key], ETag=f'"{zlib.crc32(objects[key])}"', **{"Last-Modified": _HTTP_DATE})

    do_HEAD = do_GET  # noqa: N815

    def page(self, query):
        objects = self.server.objects
        keys = sorted(key for key in objects if key.startswith(query.get("prefix", "")))
        start = int(query.get("continuation-token") or query.get("marker") or 0)
        rows = [(escape(key), len(objects[key]), zlib.crc32(objects[key])) for key in keys[start : start + PAGE_SIZE]]
        more = start + PAGE_SIZE < len(keys)
        if query.get("comp") == "list":
            blobs = "".join(
                f"<Blob><Name>{key}</Name><Properties><Last-Modified>{_HTTP_DATE}</Last-Modified><Etag>{tag}</Etag>"
                f"<Content-Length>{size}</Content-Length><Content-Type>a/b</Content-Type></Properties></Blob>"
                for key, size, tag in rows
            )
            marker = f"<NextMarker>{start + PAGE_SIZE}</NextMarker>" * more
            return f"<EnumerationResults><Blobs>{blobs}</Blobs>{marker}</EnumerationResults>"
        contents = "".join(
            f"<Contents><Key>{key}</Key><Size>{size}</Size><LastModified>{_ISO_DATE}</LastModified>"
            f'<ETag>"{tag}"</ETag></Contents>'
            for key, size, tag in rows
        )
        token = f"<NextContinuationToken>{start + PAGE_SIZE}</NextContinuationToken>" * more
        return f"<ListBucketResult>{contents}{token}</ListBucketResult>"

    def answer(self, status, body, **headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class CloudServer(ThreadingHTTPServer):
    """Serves `objects` as the bucket `cars`, and refuses every other bucket."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.objects, self.fetched = {}, []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def environment(self):
        """The variables that send every client here, including any request for a machine's own credentials."""
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_METADATA_ENDPOINT": self.url,
            "AWS_ACCESS_KEY_ID": "tester",
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "GCE_METADATA_HOST": self.url.removeprefix("http://"),
            "GCE_METADATA_IP": self.url.removeprefix("http://"),
            "AZURE_MSI_ENDPOINT": f"{self.url}/metadata/identity/oauth2/token",
            "GOOGLE_BASE_URL": self.url,
            "GOOGLE_SKIP_SIGNATURE": "true",
            "AZURE_STORAGE_ENDPOINT": self.url,
            "AZURE_STORAGE_ACCOUNT_NAME": "tester",
            "AZURE_STORAGE_SAS_KEY": f"sv=1&sig={SECRET}",
        }
