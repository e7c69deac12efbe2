"""Three masters and three workers on the cloud whose machines boot: hullctl against kubeadm's steps, node by node.

  python -m benchmark.kubernetes HULLCTL hullctl|kubeadm     within the cloud, in an empty folder; prints JSON
"""

import json
import os
import secrets
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from .cloud import REPOSITORY
from .report import Verdict

VERSION = "1.34.3"
NODES = 6
CHECKS = 5
# The testbed hands out its public addresses in order.
ADDRESSES = [f"198.18.0.{number}" for number in range(1, 2 * NODES)]


def run(*command: str | Path, given: str | None = None) -> str:
    ended = subprocess.run(command, input=given, text=True, capture_output=True)
    if ended.returncode != 0:
        sys.exit(f"`{' '.join(map(str, command))}` exited with {ended.returncode}:\n{ended.stderr[-3000:]}")
    return ended.stdout


def write_cluster_file(change: dict[str, Any], settings: dict[str, Any]) -> None:
    cluster = yaml.safe_load((REPOSITORY / "examples/kubernetes/lone-master.yaml").read_text())
    cluster["masterNodeGroup"]["replicas"] = cluster["nodeGroups"][0]["replicas"] = NODES // 2
    cluster["settings"] |= {"apiLoadBalancer": {"scheme": "internal"}} | settings
    Path("cluster.yaml").write_text(json.dumps(cluster | change))


def answers_ssh(address: str) -> bool:
    try:
        with socket.create_connection((address, 22), timeout=0.02) as connection:
            connection.settimeout(1)
            return connection.recv(4) == b"SSH-"
    except OSError:
        return False


def seconds(*command: str) -> float:
    began = time.perf_counter()
    run(*command)
    return time.perf_counter() - began


def with_hullctl(hullctl: str) -> dict[str, float]:
    section = {"version": VERSION, "downloads": "https://mirror.test/release", "imageRepository": "registry.test"}
    write_cluster_file({"kubernetes": section}, {})
    with open("bootstrap.log", "w") as log, subprocess.Popen([hullctl, "bootstrap", "--yes"], stdout=log, stderr=log) as bootstrap:
        answering: set[str] = set()
        while len(answering) < NODES and bootstrap.poll() is None:
            answering.update([address for address in ADDRESSES if address not in answering and answers_ssh(address)])
        began = time.perf_counter()
    install = time.perf_counter() - began
    print(Path("bootstrap.log").read_text(), file=sys.stderr)
    if bootstrap.returncode != 0:
        sys.exit("hullctl's bootstrap failed")
    run(hullctl, "check")
    pairs = [(seconds(hullctl, "check"), seconds(hullctl, "check", "--skip-hooks")) for _ in range(CHECKS)]
    whole, machines = map(statistics.median, zip(*pairs))
    return {"install": install, "check": whole, "machines": machines}


def with_kubeadm(hullctl: str) -> dict[str, float]:
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "key")
    write_cluster_file({"kubernetes": None}, {"sshPublicKey": Path("key.pub").read_text()})
    run(hullctl, "bootstrap", "--yes")
    outputs = json.loads(run(hullctl, "output", "-o", "json"))
    first, *others = sorted(outputs["nodes"])
    endpoint = f"{outputs['base']['api_address']}:6443"

    def ssh(node: str, command: str, given: str | None = None) -> None:
        options = ["-F", "/dev/null", "-i", "key", "-oUserKnownHostsFile=known", "-oStrictHostKeyChecking=accept-new"]
        run("ssh", *options, f"admin@{outputs['nodes'][node]['outputs']['ssh_address']}", f"sudo {command}", given=given)

    def set_up(node: str, arguments: str) -> None:
        steps = Path(__file__).with_name("kubeadm-steps").read_text()
        ssh(node, f"bash -s {VERSION} {arguments}", f"{{\n{steps}\n}} </dev/null")

    token, key = f"--token {secrets.token_hex(3)}.{secrets.token_hex(8)}", f"--certificate-key {secrets.token_hex(32)}"
    flannel = (REPOSITORY / "src/kubeadm/flannel.yaml").read_text()
    flannel = flannel.replace("__REGISTRY__", "registry.test").replace("__POD_CIDR__", "10.244.0.0/16")
    kubectl = "kubectl --kubeconfig /etc/kubernetes/admin.conf"
    began = time.perf_counter()
    cluster = f"--kubernetes-version {VERSION} --image-repository registry.test --pod-network-cidr 10.244.0.0/16"
    set_up(first, f"init {cluster} --control-plane-endpoint {endpoint} --upload-certs {token} {key}")
    ssh(first, f"{kubectl} apply -f -", flannel)
    for node in others:
        as_master = f"--control-plane {key}" if "-master-" in node else ""
        set_up(node, f"join {endpoint} --discovery-token-unsafe-skip-ca-verification {token} {as_master}")
    ssh(first, f"{kubectl} wait node --all --for condition=Ready --timeout 5m")
    return {"install": time.perf_counter() - began}


def on_a_new_cloud(hullctl: Path, engine: str, installer: str) -> dict[str, float]:
    testbed = REPOSITORY / "scripts/testbeds/booting-cloud"
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        env = os.environ | {"HOME": folder, "HULLCTL_ENGINE": engine}
        env["BOOTING_CLOUD_CACHE"] = f"{env['HULLCTL_TOOLS']}/booting-cloud"
        try:
            subprocess.run([testbed, "up", f"{folder}/cloud"], env=env, check=True)
            command = [str(testbed), "run", f"{folder}/cloud", sys.executable, "-B", "-m", __name__, str(hullctl), installer]
            figures: dict[str, float] = json.loads(subprocess.check_output(command, cwd=folder, env=env))
            return figures
        finally:
            subprocess.run([testbed, "down", f"{folder}/cloud"], env=env, check=True)


def verdicts(hullctl: Path, engine: str) -> Iterator[Verdict]:
    """One run of each, since a run takes minutes."""
    subprocess.run([REPOSITORY / "scripts/tools", "--booting"], stdout=subprocess.DEVNULL, check=True)
    ours, theirs = (on_a_new_cloud(hullctl, engine, installer) for installer in ("hullctl", "kubeadm"))
    for work, own, other, name, most in [
        ("from SSH to six Ready Nodes", ours["install"], theirs["install"], "kubeadm's steps, node by node", 0.5),
        ("check of that cluster", ours["check"], ours["machines"], "its machines alone", 1.3),
    ]:
        figure = f"{own / other:.2f}x ({own:.1f} s against {other:.1f} s)"
        yield work, f"at most {most}x the time of: {name}", figure, own <= most * other


if __name__ == "__main__":
    print(json.dumps({"hullctl": with_hullctl, "kubeadm": with_kubeadm}[sys.argv[2]](sys.argv[1])))
