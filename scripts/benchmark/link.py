"""A real cloud's round trip and request limits, in front of an emulator on loopback.

  python -m benchmark.link PORT MILLISECONDS SWITCH     prints the port that it listens on, and serves until it is ended

While the file SWITCH exists, each read action is limited as EC2 limits it.
"""

import asyncio
import contextlib
import re
import sys
import time
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

BURST = 100
REFILL_PER_SECOND = 20
REFUSAL = (
    b"<Response><Errors><Error><Code>RequestLimitExceeded</Code><Message>Request limit exceeded.</Message></Error>"
    b"</Errors><RequestID>0</RequestID></Response>"
)


@dataclass
class Bucket:
    tokens: float = BURST
    filled_at: float = field(default_factory=time.monotonic)

    def take(self) -> bool:
        now = time.monotonic()
        self.tokens = min(BURST, self.tokens + (now - self.filled_at) * REFILL_PER_SECOND)
        self.filled_at = now
        allowed = self.tokens >= 1
        self.tokens -= allowed
        return allowed


@dataclass
class Link:
    port: int
    delay: float
    switch: Path
    buckets: dict[bytes, Bucket] = field(default_factory=lambda: defaultdict(Bucket))

    async def answer(self, request: bytes) -> bytes:
        await asyncio.sleep(self.delay)
        action = re.search(rb"\bAction=(Describe\w+)", request)
        if action and self.switch.exists() and not self.buckets[action[1]].take():
            head = b"HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nContent-Length: %d\r\n\r\n" % len(REFUSAL)
            return head + REFUSAL
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        with contextlib.closing(writer):
            writer.write(request)
            # The emulator closes the connection after each answer.
            return await reader.read()

    async def relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(ConnectionError, asyncio.IncompleteReadError):
            head = await reader.readuntil(b"\r\n\r\n")
            length = re.search(rb"(?i)\ncontent-length: *(\d+)", head)
            writer.write(await self.answer(head + await reader.readexactly(int(length[1]) if length else 0)))
            await writer.drain()

    async def serve(self) -> None:
        server = await asyncio.start_server(self.relay, "127.0.0.1", 0, backlog=1024)
        print(server.sockets[0].getsockname()[1], flush=True)
        await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(Link(int(sys.argv[1]), int(sys.argv[2]) / 1000, Path(sys.argv[3])).serve())
