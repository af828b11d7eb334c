"""Talks to tests/probe, which shows what Keel's data layer computes and draws."""

import json
import subprocess
from typing import Any

from PIL import Image

from common import fail


class Probe:
    def __init__(self, program: str) -> None:
        self.process = subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.process.stdin and self.process.stdout
        self.requests, self.answers = self.process.stdin, self.process.stdout

    def ask(self, action: str, pixels: bytes = b"", /, **request: Any) -> Any:
        self.requests.write(json.dumps({"action": action, **request}).encode() + b"\n" + pixels)
        self.requests.flush()
        line = self.answers.readline()
        if not line:
            fail(f"the probe ended with status {self.process.wait()}.", "Its message is above.")
        return json.loads(line)

    def image(self, action: str, pixels: bytes = b"", /, **request: Any) -> Any:
        size = self.ask(action, pixels, **request)
        width, height = size["width"], size["height"]
        return Image.frombytes("RGB", (width, height), self.answers.read(width * height * 3))

    def close(self) -> None:
        self.requests.close()
        self.process.wait()
