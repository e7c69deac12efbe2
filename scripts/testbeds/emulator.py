"""moto, corrected where it differs from AWS. As a program it takes the arguments of moto_server."""

from collections.abc import Callable
from copy import copy
from threading import RLock
from typing import Any

from moto.ec2.models.instances import Instance
from moto.ec2.models.nat_gateways import NatGatewayBackend
from moto.s3.responses import S3Response
from moto.server import main

Method = Callable[..., Any]

s3_lock = RLock()


def patch(owner: type, name: str, replacement: Method) -> None:
    """Replaces a method by a function that gets the original as its first argument."""
    original = getattr(owner, name)
    setattr(owner, name, lambda *arguments, **named: replacement(original, *arguments, **named))


def terminate_and_free(terminate: Method, instance: Instance) -> Any:
    """EC2 frees a terminated instance's interfaces. moto leaves them attached, so they could never be deleted."""
    if instance._state.name == "terminated":
        return instance._state
    previous = terminate(instance)
    for index, interface in list(instance.nics.items()):
        last_seen = copy(interface)
        instance.detach_eni(interface)
        instance.nics[index] = last_seen  # moto can't describe an instance that has none
        if interface.description == "Primary network interface" and not interface.delete_on_termination:
            interface.delete()
    return previous


def delete_with_interface(delete: Method, backend: NatGatewayBackend, nat_gateway_id: str) -> Any:
    """EC2 deletes a NAT gateway's interface with it. moto keeps it."""
    gateway = delete(backend, nat_gateway_id)
    backend.enis.pop(gateway._eni.id, None)
    return gateway


def one_key_request_at_a_time(respond: Method, *arguments: Any) -> Any:
    """S3 checks a write's condition and writes in one step. moto takes two, so that several racing writers could win."""
    with s3_lock:
        return respond(*arguments)


def correct_moto() -> None:
    patch(Instance, "terminate", terminate_and_free)
    patch(NatGatewayBackend, "delete_nat_gateway", delete_with_interface)
    patch(S3Response, "key_response", one_key_request_at_a_time)


if __name__ == "__main__":
    correct_moto()
    main()
