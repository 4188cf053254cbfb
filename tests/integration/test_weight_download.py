import os
from pathlib import Path

from helpers import SilentRequestHandler, run_python, serve_directory

WEIGHTS = b"weights"


class HubHandler(SilentRequestHandler):
    def do_HEAD(self):
        self.send_response(200)
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("ETag", '"1"')
        self.send_header("Content-Length", str(len(WEIGHTS)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(WEIGHTS)


def test_download_accepts_a_timeout_above_the_operating_systems_limit(tmp_path):
    script = "import breed_classifier.models.backbones as b; print(b.fetch_weights('resnet18'))"
    with serve_directory(tmp_path, HubHandler) as url:
        variables = {"HF_ENDPOINT": url, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "0"}
        variables["HF_HUB_ETAG_TIMEOUT"] = "1500000000"
        process = run_python("-c", script, env=os.environ | variables)
    assert process.returncode == 0, process.stderr
    assert Path(process.stdout.strip()).read_bytes() == WEIGHTS
