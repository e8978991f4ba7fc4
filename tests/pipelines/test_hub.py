"""`hf://` paths, through the real client against a fake hub on loopback."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from PIL import Image

from oarlock.formats.hub import hub_name, local_path
from oarlock_client.errors import ModelLoadError
from tests.support import image_models
from tests.support.pages import encode_image
from tests.support.server import running_server

COMMIT = "c" * 40
REPOSITORY = "Harbour/Colours-v1"


class FakeHubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers["user-agent"]))
        path, files = urlsplit(self.path).path, self.server.files
        name = path.removeprefix(f"/{REPOSITORY}/resolve/{COMMIT}/")
        if path.startswith(f"/api/models/{REPOSITORY}/tree/"):
            entries = [{"type": "file", "path": n, "size": len(c), "oid": compute_blob_id(c)} for n, c in files.items()]
            self._send_reply(200, json.dumps(entries).encode())
        elif path in (f"/api/models/{REPOSITORY}", f"/api/models/{REPOSITORY}/revision/main"):
            info = {"id": REPOSITORY, "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
            self._send_reply(200, json.dumps(info).encode())
        elif name in files:
            self._send_reply(200, files[name], {"etag": f'"{compute_blob_id(files[name])}"', "x-repo-commit": COMMIT})
        else:
            self._send_reply(404, b"{}", {"x-error-code": "RepoNotFound"})

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass

    def _send_reply(self, status, body, headers=None):
        self.send_response(status)
        for key, value in {"content-length": len(body), **(headers or {})}.items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")


def compute_blob_id(content):
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), FakeHubHandler) as hub:
        hub.files = {file.name: file.read_bytes() for file in image_models.classifier(tmp_path / "source").iterdir()}
        hub.files["model.safetensors"], hub.requests = b"for another framework", []
        hub.environment = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path / "home")}
        hub.environment |= {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1", "HF_HUB_OFFLINE": "0", "HF_TOKEN": ""}
        hub.environment["HF_HUB_CACHE"] = str(tmp_path / "home" / "hub")
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        yield hub
        hub.shutdown()


def test_repository_is_served_under_its_name_and_cached_for_offline_use(hub, tmp_path):
    blue = encode_image(Image.new("RGB", (8, 8), "blue"))
    (tmp_path / "named").mkdir()
    (tmp_path / "named" / "oarlock.yaml").write_text(f"pipeline: auto\nmodel: hf://{REPOSITORY}\n")
    with running_server(f"hf://{REPOSITORY}", tmp_path / "named", env=hub.environment) as server:
        result = server.client.predict("Colours-v1", blue)
        assert result["classes"][0]["class_id"] == 2
        assert server.client.predict("named", blue) == result
    assert not [path for path, _ in hub.requests if "telemetry" in path or "safetensors" in path]
    assert all(agent.count("/") == 3 for _, agent in hub.requests), (
        "the user agent must name only the library, the client and Python"
    )

    (tmp_path / "blue.png").write_bytes(blue)
    command = [sys.executable, "-m", "oarlock.cli", "run", f"hf://{REPOSITORY}", tmp_path / "blue.png"]
    hub.requests.clear()
    assert (
        json.loads(subprocess.check_output(command, env=os.environ | hub.environment | {"HF_HUB_OFFLINE": "1"}))
        == result
    )
    assert not hub.requests


def test_error_names_missing_repository(hub):
    command = [sys.executable, "-m", "oarlock.cli", "serve", "hf://Harbour/Nothing", "--grpc-port=0", "--http-port=0"]
    process = subprocess.run(command, env=os.environ | hub.environment, capture_output=True, text=True, check=False)
    assert process.returncode == 1
    assert "oarlock: hf://Harbour/Nothing: cannot be downloaded" in process.stderr


def test_hub_url_parsing():
    assert [hub_name(Path(url)) for url in ("hf://a/b", "HF://a/b@v2", "hf://a/b@v2/det/")] == ["b", "b", "det"]
    for invalid_url in ("hf://", "hf://name", "hf://a/b/../../c"):
        with pytest.raises(ModelLoadError, match="expected hf://ORG/NAME"):
            local_path(invalid_url)
