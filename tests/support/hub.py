"""A stand-in for the Hugging Face Hub on loopback. It serves folders as repositories."""

import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "0" * 40


class Hub(ThreadingHTTPServer):
    """`repositories` maps a name to a folder, or to the status and X-Error-Code of a refusal."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.repositories = {}
        self.url = f"http://127.0.0.1:{self.server_port}"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        listing = re.fullmatch(r"/api/models/(.+?)(/revision/.+)?", path)
        download = re.fullmatch(r"/(.+?)/resolve/[^/]+/(.+)", path)
        name = (listing or download or [None, ""])[1]
        folder = self.server.repositories.get(name, (404, "RepoNotFound"))
        if isinstance(folder, tuple):
            self._send(folder[0], b"{}", {"X-Error-Code": folder[1]})
        elif listing:
            siblings = [{"rfilename": file.name} for file in folder.iterdir()]
            self._send(200, json.dumps({"id": name, "sha": COMMIT, "siblings": siblings}).encode())
        elif (folder / download[2]).is_file():
            data = (folder / download[2]).read_bytes()
            self._send(200, data, {"ETag": f'"{hashlib.sha1(data).hexdigest()}"'})
        else:
            self._send(404, b"{}", {"X-Error-Code": "EntryNotFound"})

    do_HEAD = do_GET

    def _send(self, status, body, headers=()):
        self.send_response(status)
        for key, value in {"Content-Length": len(body), "X-Repo-Commit": COMMIT, **dict(headers)}.items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass
