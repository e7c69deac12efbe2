"""A container for each running instance, with its disks and its link to the router."""

import json
import os
import shutil
import signal
import subprocess
import time
from base64 import b64decode
from contextlib import suppress
from ipaddress import ip_network
from pathlib import Path
from threading import RLock
from typing import Any, BinaryIO

from moto.ec2.models.instances import Instance

from emulator import Method, patch

from .addresses import OPERATOR
from .system import background, ip, run, sysctl

BOOT_SCRIPT = Path(__file__).parent.with_name("booting-cloud.d") / "machine"
POWER_BUTTON = signal.SIGRTMIN + 4  # to systemd
SHUTDOWN_SECONDS = 20

machines: dict[str, "Machine"] = {}  # by instance ID


def sparse_file(path: Path, gibibytes: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    os.truncate(path, int(gibibytes) << 30)


class Machine:
    def __init__(self, instance: Instance) -> None:
        self.instance = instance
        self.home = Path("machines", instance.id)
        self.link = f"vm{instance.id[-12:]}"
        self.lock = RLock()
        self.process: subprocess.Popen[bytes] | None = None
        self.console = -1
        self.pid: int | None = None  # of its systemd
        self.disks: dict[str, tuple[BinaryIO, list[str]]] = {}  # by volume ID: the open loop device, and its names

    @staticmethod
    def of(instance: Instance) -> "Machine":
        return machines.get(instance.id) or machines.setdefault(instance.id, Machine(instance))

    def follow(self) -> None:
        """Makes the machine match its instance."""
        volumes = dict(self.instance.block_device_mapping)
        if self.instance.state != "running" or not volumes:  # a new instance gets its root volume a moment later
            return
        root = volumes.pop(next(iter(volumes)))
        if self.process and self.process.poll() is not None:
            rebooted = self.process.returncode == -signal.SIGHUP
            self.halt()
            if not rebooted:
                self.instance.stop()
                return
        if not self.process:
            try:
                self.boot(root.size)
            except Exception:
                self.instance.stop()  # rather than try for ever; the log says why
                raise
        for device, volume in volumes.items():
            if volume.volume_id not in self.disks:
                self.attach(volume.volume_id, volume.size, device)
        for volume_id in self.disks.keys() - {volume.volume_id for volume in volumes.values()}:
            self.detach(volume_id)

    def create(self, size: int) -> None:
        instance = self.instance
        sparse_file(self.home / "disk.img", size)
        run("mkfs.ext4", "-q", "-m0", "-J", "size=16", "-E", "lazy_journal_init", self.home / "disk.img")
        key = instance.ec2_backend.key_pairs.get(instance.key_name)
        facts = {
            "instance-id": instance.id,
            "local-hostname": instance.private_dns_name,
            "public-keys": [key.public_key] if key else [],
        }
        (self.home / "meta-data").write_text(json.dumps(facts))
        (self.home / "user-data").write_bytes(b64decode(instance.user_data.as_bytes()) if instance.user_data else b"")

    def connect(self) -> None:
        """As in a VPC, every packet passes the router, which drops those from or to another address."""
        name, address = self.instance.id, self.instance.private_ip
        subnet = ip_network(self.instance.nics[0].subnet.cidr_block)
        ip(
            f"netns add {name}",
            f"link add {self.link} mtu 9001 up type veth peer name ens5 mtu 9001 netns {name}",
            f"address add {subnet[1]}/32 dev {self.link}",
            f"route add {address} dev {self.link} src {OPERATOR}",
        )
        sysctl({f"conf/{self.link}/proxy_arp": 1, f"neigh/{self.link}/proxy_delay": 0, f"conf/{self.link}/rp_filter": 1})
        ip(
            "link set lo up",
            "link set ens5 up",
            f"address add {address}/{subnet.prefixlen} dev ens5",
            f"route add default via {subnet[1]}",
            options=("-netns", name),
        )

    def boot(self, size: int) -> None:
        if not (self.home / "disk.img").exists():
            self.create(size)
        self.connect()
        screen, self.console = os.openpty()
        background(self.record, screen)
        unshare = ["unshare", "--mount", "--uts", "--ipc", "--pid", "--kill-child"]
        self.process = subprocess.Popen(
            ["nsenter", f"--net=/run/netns/{self.instance.id}", *unshare, BOOT_SCRIPT, self.home, os.ttyname(self.console)],
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        assert self.process.stdout
        with self.process.stdout as output:
            self.pid = int(output.readline())
        print(f"{self.instance.id} boots at {self.instance.private_ip}")

    def record(self, screen: int) -> None:
        with suppress(OSError), open(screen, "rb", 0) as source, open(self.home / "console.log", "ab", 0) as log:
            shutil.copyfileobj(source, log)

    def halt(self) -> None:
        if not self.process:
            return
        deadline = time.monotonic() + SHUTDOWN_SECONDS
        while self.process.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid or self.process.pid, POWER_BUTTON if time.monotonic() < deadline else signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(2)
        self.process = self.pid = None
        os.close(self.console)
        while self.disks:
            self.disks.popitem()[1][0].close()
        ip(f"link delete {self.link}", f"netns delete {self.instance.id}")
        print(f"{self.instance.id} is off")

    def attach(self, volume_id: str, size: int, device: str) -> None:
        sparse_file(Path("volumes", volume_id), size)
        loop = run("losetup", "--find", "--show", f"volumes/{volume_id}")
        aliases = [f"/dev/{Path(device).name}", f"/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_{volume_id.replace('-', '')}"]
        self.disks[volume_id] = open(loop, "rb"), [loop, *aliases]
        run("losetup", "--detach", loop)  # takes effect when its last user is gone
        os.mknod(self.inside(loop), 0o60660, os.stat(loop).st_rdev)
        for alias in aliases:
            self.inside(alias).parent.mkdir(parents=True, exist_ok=True)
            self.inside(alias).symlink_to(loop)

    def detach(self, volume_id: str) -> None:
        loop, paths = self.disks.pop(volume_id)
        loop.close()
        for path in paths:
            self.inside(path).unlink(missing_ok=True)

    def inside(self, path: str) -> Path:
        return Path(f"/proc/{self.pid}/root{path}")


def halt_first(change: Method, instance: Instance) -> Any:
    with (machine := Machine.of(instance)).lock:
        machine.halt()
        return change(instance)


def discard_first(terminate: Method, instance: Instance) -> Any:
    with (machine := Machine.of(instance)).lock:
        machine.halt()
        (machine.home / "disk.img").unlink(missing_ok=True)
        return terminate(instance)


def halt_with_instances() -> None:
    """moto's states change at once, so these calls answer only when the machine is off."""
    patch(Instance, "stop", halt_first)
    patch(Instance, "reboot", halt_first)
    patch(Instance, "terminate", discard_first)


def follow_instances(regions: list[Any]) -> None:
    for region in regions:
        for reservation in list(region.reservations.values()):
            for machine in map(Machine.of, list(reservation.instances)):
                if machine.lock.acquire(blocking=False):  # or else it is shutting down
                    try:
                        machine.follow()
                    finally:
                        machine.lock.release()
    for volume in Path("volumes").glob("*"):
        if not any(volume.name in region.volumes for region in regions):
            volume.unlink()
