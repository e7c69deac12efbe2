"""The cloud's addresses, and how moto hands them out."""

import itertools
from ipaddress import ip_network
from threading import RLock
from typing import Any

from moto.ec2.models import elastic_ip_addresses, elastic_network_interfaces
from moto.ec2.models.elastic_network_interfaces import NetworkInterface
from moto.ec2.models.instances import Instance
from moto.ec2.models.subnets import Subnet

from emulator import Method, patch

# All three are reserved for documentation and tests.
SERVICES = "198.51.100.1"
OPERATOR = "198.51.100.10"
PUBLIC = ip_network("198.18.0.0/15")

public_addresses = map(str, PUBLIC.hosts())
private_addresses: set[str] = set()
address_lock = RLock()


def public_address() -> str:
    with address_lock:
        return next(public_addresses)


def private_address(cidr: str, ipv6: bool = False) -> str:
    """moto's may be reserved or taken. These differ even between VPCs, which share one router."""
    free = (str(address) for address in itertools.islice(ip_network(cidr).hosts(), 3, None))
    with address_lock:
        address = next(address for address in free if address not in private_addresses)
        private_addresses.add(address)
    return address


def take_private_address(_: Method, subnet: Subnet, instance: Instance) -> str:
    subnet.request_ip(address := private_address(subnet.cidr_block), instance)
    return address


def attach_with_public_address(attach: Method, instance: Instance, interface: NetworkInterface, index: int) -> Any:
    """An interface that was made beforehand also gets a public address, if its subnet says so."""
    made_beforehand = interface.description != "Primary network interface"
    if int(index) == 0 and made_beforehand and interface.subnet.map_public_ip_on_launch and not interface.public_ip:
        interface.public_ip_auto_assign = True
        interface.start()
    return attach(instance, interface, index)


def keep_elastic_address(change: Method, interface: NetworkInterface) -> None:
    if not any(address.eni is interface for address in interface.ec2_backend.addresses):
        change(interface)


def hand_out_addresses() -> None:
    elastic_network_interfaces.random_private_ip = private_address
    elastic_network_interfaces.random_public_ip = elastic_ip_addresses.random_ip = public_address
    patch(Subnet, "get_available_subnet_ip", take_private_address)
    patch(Instance, "attach_eni", attach_with_public_address)
    patch(NetworkInterface, "stop", keep_elastic_address)
    patch(NetworkInterface, "start", keep_elastic_address)
