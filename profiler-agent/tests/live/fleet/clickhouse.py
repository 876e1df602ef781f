"""ClickHouse's HTTP interface, as far as a gateway uses it, over the engine in `chdb-core`.

    clickhouse.py FOLDER

It listens on a free port of loopback, and prints the address. It knows no users.
"""

import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import chdb

FOLDER: str = sys.argv[1]
MAX_FIELD_BYTES: int = 128 << 10  # The server's http_max_field_value_size


def form_fields(content_type: str, body: bytes) -> dict[str, str]:
    boundary = content_type.split("boundary=")[1].strip('"').encode()
    fields: dict[str, str] = {}
    for part in (b"\r\n" + body).split(b"\r\n--" + boundary)[1:-1]:
        head, value = part.split(b"\r\n\r\n", 1)
        if len(value) > MAX_FIELD_BYTES:
            raise ValueError("Field value too long")
        fields[head.split(b'name="')[1].split(b'"')[0].decode()] = value.decode()
    return fields


def run(fields: dict[str, str], data: bytes) -> bytes:
    query = fields.pop("query")
    output = fields.pop("default_format", "TabSeparated")
    names = [name for name in fields if name.startswith("param_")]
    parameters = {name.removeprefix("param_"): fields.pop(name) for name in names}
    with chdb.connect(FOLDER) as session:
        session.query(f"USE `{fields.pop('database', 'default')}`")
        if fields:
            session.query("SET " + ", ".join(f"{name} = '{fields[name]}'" for name in fields))
        if insert := re.fullmatch(r"(INSERT .*) FORMAT (\w+)", query):
            with session.send_insert(insert[1], insert[2]) as rows:
                rows.append(data)
                rows.finish()
            return b""
        return bytes(session.query(query, output, params=parameters).bytes())


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def body(self) -> bytes:
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        chunks: list[bytes] = []
        # A body that breaks off raises an error, so nothing of it is inserted.
        while length := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(length))
            self.rfile.readline()
        self.rfile.readline()
        return b"".join(chunks)

    def do_POST(self) -> None:
        body, content_type = self.body(), self.headers["Content-Type"] or ""
        fields = dict(parse_qsl(urlsplit(self.path).query))
        try:
            if content_type.startswith("multipart/form-data"):
                fields |= form_fields(content_type, body)
            elif "query" not in fields:
                fields["query"] = body.decode()
            status, answer = 200, run(fields, body)
        except (chdb.ChdbError, RuntimeError, ValueError) as error:
            status, answer = 500, str(error).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, format: str, *args: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request: object, client_address: object) -> None:
        """Gateways are killed in the middle of requests."""


# The engine runs for as long as one connection is open.
with chdb.connect(FOLDER), Server(("127.0.0.1", 0), Handler) as server:
    print(f"127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
