"""What stands for the internet: DNS, the mirror and the registry."""

import os
import socket
import ssl
import struct
from contextlib import suppress
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from .addresses import SERVICES
from .balancers import balancers
from .machines import machines
from .system import background


def resolve(name: str) -> str | None:
    instances = [machine.instance for machine in list(machines.values()) if machine.instance.state != "terminated"]
    names = {"mirror.test": SERVICES, "registry.test": SERVICES}
    names |= {instance.private_dns_name: instance.private_ip for instance in instances}
    names |= {balancer.record.dns_name.lower(): balancer.address for balancer in list(balancers.values())}
    return names.get(name)


def serve_dns(server: socket.socket) -> None:
    while True:
        with suppress(OSError, LookupError, UnicodeError, AttributeError):  # a bad query, or a half-changed instance
            query, client = server.recvfrom(512)
            labels, end = [], 12
            while length := query[end]:
                labels.append(query[end + 1 : end + 1 + length].decode().lower())
                end += 1 + length
            name, question = ".".join(labels), query[12 : end + 5]
            address = resolve(name)
            answer = b""
            if address and question[-4:-2] == b"\0\1":  # type A
                answer = struct.pack("!HHHIH", 0xC00C, 1, 1, 5, 4) + socket.inet_aton(address)
            header = struct.pack("!HHHHH", 0x8580 if address else 0x8583, 1, bool(answer), 0, 0)
            server.sendto(query[:2] + header + question + answer, client)


class Files(SimpleHTTPRequestHandler):
    """The mirror, and as much of a registry as a pull needs."""

    def translate_path(self, path: str) -> str:
        match path.partition("?")[0].split("/"):
            case ["", "v2", *_, "blobs" | "manifests", digest] if digest.startswith("sha256:"):
                path = f"/blobs/{digest}"
            case ["", "v2", *name, "manifests", tag]:
                path = f"/manifests/{'/'.join(name)}:{tag}"
            case ["", "v2", ""]:
                path = "/manifests/"
        return super().translate_path(f"/www{os.path.normpath(path)}")

    def guess_type(self, path: str | os.PathLike[str]) -> str:
        return "application/vnd.oci.image.manifest.v1+json" if "/manifests/" in self.path else "application/octet-stream"


class FileServer(ThreadingHTTPServer):
    request_queue_size = 128  # every machine pulls at once


def serve_files(port: int, tls: ssl.SSLContext | None = None) -> None:
    server = FileServer((SERVICES, port), Files)
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    background(server.serve_forever)


def start_services() -> None:
    dns = socket.socket(type=socket.SOCK_DGRAM)
    dns.bind((SERVICES, 53))
    background(serve_dns, dns)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("tls.crt", "tls.key")
    serve_files(80)
    serve_files(443, tls)
