"""A package index, a conda channel and PyTorch's index on loopback, with tiny packages built on the spot."""

import base64
import hashlib
import http.server
import io
import json
import threading
import zipfile
from urllib.parse import quote, unquote, urlsplit

from packaging.utils import canonicalize_name

from tests.world import real


def wheel(name, version, requires=(), files=None, scripts=None):
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    metadata = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {each}" for each in requires)]
    members = {f"{module}/__init__.py": f"VERSION = {version!r}\n", **(files or {})}
    members[f"{info}/METADATA"] = "\n".join(["Metadata-Version: 2.1", *metadata, ""])
    members[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    if scripts:
        members[f"{info}/entry_points.txt"] = f"[console_scripts]\n{scripts}\n"
    members[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*members, f"{info}/RECORD"])
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for path, text in members.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return f"{module}-{version}-py3-none-any.whl", content.getvalue()


def torch_files(version, cuda):
    """What the probe reads of torch, and no more."""
    source = f"import types\n__version__ = {version!r}\nversion = types.SimpleNamespace(cuda={cuda!r})\n"
    return {"torch/__init__.py": source}


class Index:
    def __init__(self, channel, tls=None):
        self.channel = channel
        self.projects = {}
        self.files = {}
        self.faults = {}  # A path's start -> statuses, "cut", "stall" or "other", in turn. The last one stays.
        self.password = None
        self.requests = []
        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.index = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    @property
    def variables(self):
        return {
            "PIP_INDEX_URL": f"{self.url}/simple",
            "CUMATRIX_CONDA_FORGE": f"{self.url}/conda-forge",
            "CUMATRIX_TORCH_INDEX": f"{self.url}/whl",
        }

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def publish(self, name, version, *, uploaded="2020-01-01T00:00:00Z", yanked=False, at="simple", **contents):
        return self.upload(name, *wheel(name, version, **contents), uploaded=uploaded, yanked=yanked, at=at)

    def mirror(self):
        """Serve real pytest, pytest-xdist and setuptools too."""
        for path in real.wheels():
            self.upload(path.name.partition("-")[0], path.name, path.read_bytes())

    def upload(self, name, filename, content, uploaded="2020-01-01T00:00:00Z", yanked=False, at="simple"):
        self.files[filename] = content
        entry = {"filename": filename, "url": f"/files/{quote(filename)}", "size": len(content), "yanked": yanked}
        entry["hashes"] = {"sha256": hashlib.sha256(content).hexdigest()}
        if uploaded:
            entry["upload-time"] = uploaded
        self.projects.setdefault(f"/{at}/{canonicalize_name(name)}/", {})[filename] = entry
        return filename

    def answer(self, path):
        if path.startswith("/files/") and path[7:] in self.files:
            return "application/octet-stream", self.files[path[7:]]
        if path.startswith("/conda-forge/") and (file := self.channel / path[13:]).is_file():
            return "application/octet-stream", file.read_bytes()
        if path == "/simple/":
            return "text/html", b"<html></html>"
        if path not in self.projects:
            return None
        files = list(self.projects[path].values())
        if path.startswith("/whl/"):  # As PyTorch's: HTML, with hashes and without times or sizes.
            links = (f'<a href="{f["url"]}#sha256={f["hashes"]["sha256"]}">{f["filename"]}</a>' for f in files)
            return "text/html", "\n".join(links).encode()
        page = {"meta": {"api-version": "1.0"}, "name": path.split("/")[-2], "files": files}
        return "application/vnd.pypi.simple.v1+json", json.dumps(page).encode()


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        index = self.server.index
        path = unquote(urlsplit(self.path).path)  # As a proxy, we are sent the whole URL.
        index.requests.append(self.path)
        turns = next((turns for start, turns in index.faults.items() if path.startswith(start)), [None])
        fault = turns.pop(0) if len(turns) > 1 else turns[0]
        if index.password:
            expected = "Basic " + base64.b64encode(index.password.encode()).decode()
            fault = fault if self.headers.get("Authorization") == expected else 401
        found = index.answer(path)
        kind, body = found if found and not isinstance(fault, int) else ("text/plain", b"")
        body = body[::-1] if fault == "other" else body
        self.send_response(fault if isinstance(fault, int) else 200 if found else 404)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if fault in ("cut", "stall") else body)
            if fault == "stall":
                self.rfile.read(1)  # Until the client gives up.

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass
