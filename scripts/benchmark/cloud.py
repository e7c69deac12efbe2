"""The AWS emulator that all contenders share."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

REPOSITORY = Path(__file__).resolve().parents[2]
# The emulator reads the service and the region from this header, and checks no signature.
AUTHORIZATION = "AWS4-HMAC-SHA256 Credential=test/20260101/us-east-1/ec2/aws4_request, SignedHeaders=host, Signature=0"


@dataclass(frozen=True)
class Cloud:
    env: dict[str, str]
    throttle_switch: Path

    @contextmanager
    def throttled(self) -> Iterator[None]:
        self.throttle_switch.touch()
        try:
            yield
        finally:
            self.throttle_switch.unlink()

    def running(self, tag: str) -> int:
        """How many running instances have this value of the tag `Run`."""
        query = {"Action": "DescribeInstances", "Version": "2016-11-15"}
        for number, (name, value) in enumerate({"tag:Run": tag, "instance-state-name": "running"}.items(), 1):
            query |= {f"Filter.{number}.Name": name, f"Filter.{number}.Value.1": value}
        request = Request(self.env["AWS_ENDPOINT_URL"], urlencode(query).encode(), {"Authorization": AUTHORIZATION})
        with build_opener(ProxyHandler({})).open(request) as response:
            answer: bytes = response.read()
        return answer.count(b"<instanceId>")


@contextmanager
def emulator(folder: Path, round_trip: int) -> Iterator[Cloud]:
    script = REPOSITORY / "scripts/testbeds/aws-cloud"
    try:
        subprocess.run([script, "up", folder], check=True)
        words = (folder / "env").read_text().split()
        env, switch = dict(word.split("=", 1) for word in words if "=" in word), folder / "throttle"
        host, _, port = env["AWS_ENDPOINT_URL"].rpartition(":")
        command = [sys.executable, "-B", "-m", "benchmark.link", port, str(round_trip), str(switch)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as link:
            try:
                assert link.stdout
                yield Cloud(env | {"AWS_ENDPOINT_URL": f"{host}:{link.stdout.readline().strip()}"}, switch)
            finally:
                link.terminate()
    finally:
        subprocess.run([script, "down", folder], check=True)
