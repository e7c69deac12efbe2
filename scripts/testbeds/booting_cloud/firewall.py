"""Public addresses, and the ingress rules of security groups, as rules for nft."""

from collections.abc import Iterator
from ipaddress import ip_address, ip_network

from .addresses import OPERATOR, PUBLIC
from .balancers import balancers
from .machines import machines


def chain(name: str, lines: list[str], hook: str | None = None) -> str:
    return "\n".join([f"chain {name} {{", f"type {hook};" if hook else "", *lines, "}"])


def ruleset() -> str:
    instances = [machine.instance for machine in list(machines.values()) if machine.instance.state == "running"]
    groups = {instance.private_ip: list(instance.nics[0].group_set) for instance in instances}
    for balancer in balancers.values():
        found = map(balancer.backend.ec2_backend.get_security_group_from_id, balancer.record.security_groups or [])
        groups[balancer.private] = [group for group in found if group]

    outside = {OPERATOR: OPERATOR}  # the address by which the internet knows each
    for instance in instances:
        gateways = [nat for nat in list(instance.ec2_backend.nat_gateways.values()) if nat.vpc_id == instance.vpc_id]
        gateways = [nat._eni.public_ip for nat in gateways if nat.state == "available"]
        if address := instance.public_ip or next(iter(gateways), None):
            outside[instance.private_ip] = address

    def admit(match: str, address: str, public: bool) -> Iterator[str]:
        for rule in [rule for group in groups[address] for rule in list(group.ingress_rules)]:
            cidr, peer = (rule.ip_range or {}).get("CidrIp"), (rule.source_group or {}).get("GroupId")
            if public:
                sources = [source for source, seen in outside.items() if cidr and ip_address(seen) in ip_network(cidr)]
            else:
                sources = [cidr] if cidr else [other for other in groups if peer in {group.id for group in groups[other]}]
            protocol = str(rule.ip_protocol)
            traffic = "" if protocol == "-1" else f"ip protocol {protocol}"
            if protocol in ("tcp", "udp", "6", "17"):
                traffic += f" th dport {rule.from_port}-{rule.to_port}"
            if sources:
                yield f"{match} ip saddr {{ {', '.join(sources)} }} {traffic} accept"
        yield f"{match} drop"

    rules, inward = ["ct state established,related accept"], []
    for instance in instances:
        if instance.public_ip:
            inward.append(f"ip daddr {instance.public_ip} dnat to {instance.private_ip}")
            rules += admit(f"ct original ip daddr {instance.public_ip}", instance.private_ip, True)
    for balancer in balancers.values():
        if balancer.address != balancer.private:
            rules += admit(f"ip daddr {balancer.address}", balancer.private, True)
    for address in groups:
        rules.append(f"ip saddr {OPERATOR} ip daddr {address} drop")
        rules += admit(f"ip daddr {address}", address, False)
    outward = [f"ct original ip daddr {PUBLIC} ip saddr {source} snat to {seen}" for source, seen in outside.items()]

    chains = [chain("groups", rules), chain("outward", outward, "nat hook postrouting priority 100")]
    chains += [chain(f"inward_{hook}", inward, f"nat hook {hook} priority -100") for hook in ("prerouting", "output")]
    chains += [chain(f"on_{hook}", ["jump groups"], f"filter hook {hook} priority 0") for hook in ("input", "forward", "output")]
    return "\n".join(["table ip cloud", "delete table ip cloud", "table ip cloud {", *chains, "}", ""])
