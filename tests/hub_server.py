"""A model hub on loopback, which speaks as much of the real one's protocol as decoct's commands need."""

import base64
import hashlib
import json
import re
import shutil
import tempfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

from tests.servers import HOST

_LISTING = re.compile(r"/api/models/(\w+/\w+)(?:/revision/(.+))?")
_FILE = re.compile(r"/(\w+/\w+)/resolve/([^/]+)/(.+)")
_TREE = re.compile(r"/api/models/(\w+/\w+)/tree/main")
_UPLOAD = re.compile(r"/api/models/(\w+/\w+)/(preupload|commit)/main")


class Hub(ThreadingHTTPServer):
    """A request whose path ends in a key of `failing` is answered with that status."""

    def __init__(self, store):
        super().__init__((HOST, 0), _Handler)
        self.address = f"http://{HOST}:{self.server_port}"
        self.revisions, self.failing = {}, {}
        # Whether each repository that a client made is private, the paths that it asked for, and their store.
        self.private, self.asked, self.store = {}, [], store

    def push(self, repository, folder, *names):
        """Makes `folder` the repository's main branch, with more `names`. Returns its commit."""
        commit = hashlib.sha1(str(folder).encode()).hexdigest()
        self.revisions |= {(repository, name): (commit, Path(folder)) for name in ("main", commit, *names)}
        return commit


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = urlsplit(self.path).path
        self.server.asked.append(path)
        if listed := _TREE.fullmatch(path):
            folder = self.server.revisions[listed[1], "main"][1]
            files = (p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())
            return self._json([{"type": "file", "path": name, "size": 1, "oid": "0"} for name in files])
        if status := next((code for end, code in self.server.failing.items() if path.endswith(end)), None):
            return self._answer(status)
        if not (asked := _LISTING.fullmatch(path) or _FILE.fullmatch(path)):
            return self._answer(404)
        if not (found := self.server.revisions.get((asked[1], unquote(asked[2] or "main")))):
            is_known = (asked[1], "main") in self.server.revisions
            return self._answer(404, {"X-Error-Code": "RevisionNotFound" if is_known else "RepoNotFound"})
        commit, folder = found
        if asked.re is _LISTING:
            files = [
                {"rfilename": p.relative_to(folder).as_posix()} for p in folder.rglob("*") if p.is_file()
            ]
            private = self.server.private.get(asked[1], False)
            return self._json({"id": asked[1], "sha": commit, "siblings": files, "private": private})
        if not (file := folder / asked[3]).is_file():
            return self._answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        content = file.read_bytes()
        return self._answer(
            200, {"X-Repo-Commit": commit, "ETag": hashlib.sha1(content).hexdigest()}, content
        )

    def do_POST(self):
        hub, path = self.server, urlsplit(self.path).path
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if status := hub.failing.get(path):
            return self._answer(status)
        if path == "/api/repos/create":
            given = json.loads(body)
            name = f"{given['organization']}/{given['name']}"
            if (name, "main") in hub.revisions:
                return self._json({"url": f"{hub.address}/{name}", "error": "It exists."}, 409)
            hub.private[name] = given.get("visibility") == "private" or given.get("private") is True
            hub.push(name, tempfile.mkdtemp(dir=hub.store))
            return self._json({"url": f"{hub.address}/{name}"})
        if path == "/api/validate-yaml":
            return self._json({})
        name, action = _UPLOAD.fullmatch(path).groups()
        if action == "preupload":
            files = [
                each | {"uploadMode": "regular", "shouldIgnore": False} for each in json.loads(body)["files"]
            ]
            return self._json({"files": files})
        folder = Path(tempfile.mkdtemp(dir=hub.store))
        shutil.copytree(hub.revisions[name, "main"][1], folder, dirs_exist_ok=True)
        for line in map(json.loads, body.splitlines()):
            if line["key"] == "file":
                (file := folder / line["value"]["path"]).parent.mkdir(exist_ok=True)
                file.write_bytes(base64.b64decode(line["value"]["content"]))
            elif line["key"] == "deletedFile":
                (folder / line["value"]["path"]).unlink()
        commit = hub.push(name, folder)
        return self._json({"commitUrl": f"{hub.address}/{name}/commit/{commit}", "commitOid": commit})

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass

    def _json(self, content, status=200):
        self._answer(status, {"Content-Type": "application/json"}, json.dumps(content).encode())

    def _answer(self, status, headers=(), content=b""):
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)


@contextmanager
def hub_server():
    with tempfile.TemporaryDirectory() as store, Hub(store) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
