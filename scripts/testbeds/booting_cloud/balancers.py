"""Network load balancers: TCP listeners, and health checks by TCP, HTTP or HTTPS."""

import itertools
import socket
import ssl
import time
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from threading import Event
from typing import Any

from moto.elbv2.models import ELBv2Backend, FakeLoadBalancer, FakeTargetGroup

from .addresses import OPERATOR, private_address, public_address
from .machines import machines
from .system import background, ip

CONNECT_SECONDS = 3
ANY_CERTIFICATE = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # AWS checks none
ANY_CERTIFICATE.check_hostname = False
ANY_CERTIFICATE.verify_mode = ssl.CERT_NONE

balancers: dict[str, "Balancer"] = {}  # by ARN


def matches(status: int, codes: str) -> bool:
    """`codes` is like 200, 200-399 or 200,401."""
    spans = (span.split("-") for span in codes.split(","))
    return any(int(span[0]) <= status <= int(span[-1]) for span in spans)


class Target:
    """One registration, which checks its own health. The next at the same address starts afresh."""

    def __init__(self, group: FakeTargetGroup, registration: dict[str, Any], source: str) -> None:
        self.group, self.registration, self.source = group, registration, (source, 0)
        name = registration["Id"]
        self.address: str = machines[name].instance.private_ip if name in machines else name
        self.port = int(registration["Port"])
        self.healthy = False
        self.gone = Event()
        background(self.watch)

    def dial(self) -> socket.socket:
        connection = socket.create_connection((self.address, self.port), CONNECT_SECONDS, self.source)
        connection.settimeout(None)
        # A machine that vanishes must not hold its clients for ever.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT):
            connection.setsockopt(socket.IPPROTO_TCP, option, 4)
        return connection

    def passes_check(self) -> bool:
        group = self.group
        port = self.port if group.health_check_port == "traffic-port" else int(group.health_check_port)
        timeout = int(group.health_check_timeout_seconds)
        connection = HTTPConnection(self.address, port, timeout, self.source)
        if group.health_check_protocol == "HTTPS":
            connection = HTTPSConnection(self.address, port, timeout=timeout, source_address=self.source, context=ANY_CERTIFICATE)
        with suppress(OSError, HTTPException), closing(connection):
            connection.connect()
            if group.health_check_protocol == "TCP":
                return True
            connection.request("GET", group.health_check_path or "/")
            matcher = getattr(group, "matcher", {})  # a group that began with TCP checks has none
            return matches(connection.getresponse().status, matcher.get("HttpCode", "200-399"))
        return False

    def watch(self) -> None:
        contrary = 0  # checks in a row that disagree with the present state
        while not self.gone.is_set():
            began = time.monotonic()
            contrary = contrary + 1 if self.passes_check() != self.healthy else 0
            if contrary >= int(self.group.unhealthy_threshold_count if self.healthy else self.group.healthy_threshold_count):
                self.healthy, contrary = not self.healthy, 0
                print(f"{self.group.name}: {self.address}:{self.port} is {'healthy' if self.healthy else 'unhealthy'}")
            self.gone.wait(began + int(self.group.health_check_interval_seconds) - time.monotonic())


def pump(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


class Listener:
    """Forwards TCP to the healthy targets or, as AWS does, to all of them if none is healthy."""

    def __init__(self, address: str, port: int, source: str) -> None:
        self.source = source
        self.targets: list[Target] = []
        self.turn = itertools.count()
        self.socket = socket.create_server((address, port))
        background(self.accept)

    def follow(self, group: FakeTargetGroup) -> None:
        # moto makes a new record for each registration, so even a quick return is seen.
        known = {id(target.registration): target for target in self.targets}
        self.targets = [
            known.pop(id(entry)) if id(entry) in known else Target(group, entry, self.source)
            for entry in list(group.targets.values())
        ]
        for target in known.values():
            target.gone.set()

    def accept(self) -> None:
        with suppress(OSError):
            while True:
                background(self.forward, self.socket.accept()[0])

    def forward(self, client: socket.socket) -> None:
        targets = [target for target in self.targets if target.healthy] or self.targets
        with client, suppress(OSError):
            if targets:
                with targets[next(self.turn) % len(targets)].dial() as server:
                    background(pump, client, server)
                    pump(server, client)

    def close(self) -> None:
        for target in self.targets:
            target.gone.set()
        self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()


class Balancer:
    def __init__(self, backend: ELBv2Backend, record: FakeLoadBalancer) -> None:
        self.backend, self.record = backend, record
        self.private = private_address(record.subnets[0].cidr_block)
        self.address = self.private if record.scheme == "internal" else public_address()
        self.listeners: dict[int, Listener] = {}  # by port
        ip(*(f"route add local {address} dev lo src {OPERATOR}" for address in {self.private, self.address}))

    def groups_by_port(self) -> dict[int, FakeTargetGroup]:
        groups = {}
        for listener in list(self.record.listeners.values()):
            action = listener.default_actions[0].data
            arn = action.get("TargetGroupArn") or action["ForwardConfig"]["TargetGroups"][0]["TargetGroupArn"]
            if group := self.backend.target_groups.get(arn):
                groups[int(listener.port)] = group
        return groups

    def listen(self, groups: dict[int, FakeTargetGroup]) -> None:
        for port in self.listeners.keys() - groups.keys():
            self.listeners.pop(port).close()
        for port, group in groups.items():
            if port not in self.listeners:
                self.listeners[port] = Listener(self.address, port, self.private)
            self.listeners[port].follow(group)


def follow_balancers(regions: list[ELBv2Backend]) -> None:
    for region in regions:
        for arn, record in list(region.load_balancers.items()):
            if arn not in balancers:
                balancers[arn] = Balancer(region, record)
    for arn, balancer in list(balancers.items()):
        if arn in balancer.backend.load_balancers:
            balancer.listen(balancer.groups_by_port())
        else:
            balancers.pop(arn).listen({})
