"""A file server on loopback, which stands in for every official address."""

import contextlib
import dataclasses
import gzip
import hashlib
import http.server
import threading

from occfast.data import downloads


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        if self.path not in self.server.files:
            self.send_error(404)
            return
        content = self.server.files[self.path]
        self.send_response(200)
        self.send_header("Content-Length", len(content) + (self.path in self.server.cut_off))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(monkeypatch):
    """Serve `/<set>/<file>`, with contents and checksums of its own."""
    monkeypatch.setenv("no_proxy", "*")
    with http.server.HTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.address, server.files = f"http://127.0.0.1:{server.server_port}", {}
        server.asked, server.cut_off = [], []
        for name, source in downloads.SOURCES.items():
            contents = {file: gzip.compress(f"{name} {file}".encode()) for file in source.files}
            server.files |= {f"/{name}/{file}": content for file, content in contents.items()}
            files = {file: known and hashlib.md5(contents[file]).hexdigest() for file, known in source.files.items()}
            local = dataclasses.replace(source, address=f"{server.address}/{name}/", files=files)
            monkeypatch.setitem(downloads.SOURCES, name, local)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
