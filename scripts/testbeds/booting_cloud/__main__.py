"""Starts the router, the services and moto, and keeps the cloud in step with moto's records."""

import os
import time
import traceback
from pathlib import Path
from typing import Any

from moto.ec2 import ec2_backends
from moto.elbv2 import elbv2_backends
from moto.server import main

from emulator import correct_moto

from .addresses import OPERATOR, PUBLIC, SERVICES, hand_out_addresses
from .balancers import follow_balancers
from .firewall import ruleset
from .machines import follow_instances, halt_with_instances
from .services import start_services
from .system import background, ip, run, sysctl


def regions(backends: Any) -> list[Any]:
    return [backend for account in list(backends.values()) for backend in list(account.values())]


def follow_moto() -> None:
    applied = None
    while True:
        try:
            follow_instances(regions(ec2_backends))
            follow_balancers(regions(elbv2_backends))
            if (rules := ruleset()) != applied:
                run("nft", "-f", "-", stdin=rules)
                applied = rules
        except Exception:
            traceback.print_exc()
            time.sleep(2)
        time.sleep(0.3)


def start() -> None:
    if os.getpid() != 1:
        raise SystemExit("only booting-cloud starts this, in namespaces of its own")
    os.umask(0o022)
    run("mount", "-n", "-t", "tmpfs", "tmpfs", "/run")  # for the names of the machines' networks
    # There is no default route, and no link to anything but the machines.
    ip(
        "link set lo up",
        "link add internet up type bridge",
        f"address add {OPERATOR}/32 dev internet",
        f"address add {SERVICES}/32 dev internet",
        f"route add {PUBLIC} dev internet src {OPERATOR}",
    )
    sysctl({"ip_forward": 1, "conf/all/rp_filter": 0})
    start_services()
    correct_moto()
    hand_out_addresses()
    halt_with_instances()
    background(follow_moto)
    Path("ready").touch()
    main(["-H", "127.0.0.1", "-p", "5000"])


start()
