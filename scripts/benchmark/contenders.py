"""hullctl and its peers, each with a cluster of its own made from the same modules."""

import json
import os
import shutil
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import yaml

from .cloud import REPOSITORY, Cloud
from .measure import Cost, measure

Verb = Literal["bootstrap", "check", "converge", "destroy"]

CORES = len(os.sched_getaffinity(0))
EXAMPLES = {"reference": "reference/cluster.yaml", "aws": "aws.yaml", "local": "local.yaml"}


@dataclass(frozen=True)
class Workload:
    provider: str
    nodes: int
    engine: str

    def __str__(self) -> str:
        return f"{self.provider}, {self.nodes} node{'s' * (self.nodes != 1)}, {self.engine}"


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


class Contender(ABC):
    name: str

    def __init__(self, workload: Workload, folder: Path, cloud: Cloud, hullctl: Path) -> None:
        self.workload, self.folder, self.hullctl = workload, folder, hullctl
        passed_on = ("PATH", "TF_CLI_CONFIG_FILE", "CHECKPOINT_DISABLE")
        self.env = {name: os.environ[name] for name in passed_on} | cloud.env | {"HOME": str(folder / "home")}
        (folder / "home").mkdir(parents=True)

        example = REPOSITORY / "examples" / EXAMPLES[workload.provider]
        self.cluster: dict[str, Any] = yaml.safe_load(example.read_text())
        self.cluster["prefix"] = folder.name
        self.cluster.pop("hooks", None)
        masters = 3 if workload.nodes > 3 else 1
        self.cluster["masterNodeGroup"]["replicas"] = masters
        self.cluster["nodeGroups"][0]["replicas"] = workload.nodes - masters
        self.modules = folder / "templates/ec2"
        if workload.provider == "reference":
            shutil.copytree(REPOSITORY / "examples/reference/templates", folder / "templates")
            node = self.modules / "node/main.tf"
            node.write_text(node.read_text().replace("{ Name =", "{ Run = var.settings.tags.Run, Name ="))
        self.tags = 0
        self.retag()

    @property
    def tag(self) -> str:
        return f"{self.folder.name}-{self.tags}"

    def retag(self) -> None:
        """Asks for a new value of the tag `Run` on every node."""
        self.tags += 1
        self.cluster.setdefault("settings", {})["tags"] = {"Run": self.tag}
        self.configure()

    def run(self, *command: str) -> Cost:
        return measure(command, self.folder, self.env)

    def empty_cache(self) -> None:
        """Leaves what a fresh checkout has: the configuration, the lock files and the states."""
        for name in (".terragrunt-cache", ".terraform", "home/.cache"):
            for path in list(self.folder.rglob(name)):
                shutil.rmtree(path)

    def warm(self) -> None:
        """Does what can be done ahead of the first command."""

    def check_from_cold(self) -> Cost:
        self.empty_cache()
        return self.do("check")

    @abstractmethod
    def configure(self) -> None: ...

    @abstractmethod
    def do(self, verb: Verb) -> Cost: ...


class Hullctl(Contender):
    name = "hullctl"
    flags: tuple[str, ...] = ()

    def configure(self) -> None:
        write(self.folder / "cluster.yaml", json.dumps(self.cluster))

    def do(self, verb: Verb) -> Cost:
        return self.call(verb) if verb == "check" else self.call(verb, "--yes")

    def call(self, *arguments: str) -> Cost:
        return self.run(str(self.hullctl), "--engine", self.workload.engine, *self.flags, *arguments)


class Stock(Hullctl):
    name = "hullctl, host off"
    flags = ("--provider-host", "off")


class Unbatched(Hullctl):
    name = "hullctl, an engine for each node"
    flags = ("--batch-plans", "off")


class Unguarded(Hullctl):
    """The built-in aws provider, without what looks for strays and for machines that are off."""

    name = "hullctl, no safety checks"

    def warm(self) -> None:
        self.call("templates", "export", "own")
        provider = self.folder / "own/aws"
        shutil.rmtree(provider / "inventory", ignore_errors=True)
        manifest = yaml.safe_load((provider / "provider.yaml").read_text())
        del manifest["power"]
        write(provider / "provider.yaml", json.dumps(manifest))
        self.cluster["templates"] = "own"
        self.configure()


class Peer(Contender):
    """Runs the reference's modules with the variables that hullctl would give them."""

    def base_variables(self) -> dict[str, Any]:
        zones = {zone: number for number, zone in enumerate(self.cluster["zones"])}
        return {"cluster": {"prefix": self.cluster["prefix"], "zones": zones}, "settings": self.cluster["settings"]}

    def nodes(self) -> dict[str, Any]:
        zones, machine = self.cluster["zones"], self.cluster["masterNodeGroup"]["instanceClass"]
        names = (f"{self.cluster['prefix']}-{index}" for index in range(self.workload.nodes))
        return {
            name: {"name": name, "zone": zones[index % len(zones)], "instanceClass": machine}
            for index, name in enumerate(names)
        }

    @staticmethod
    def engine_arguments(verb: Verb) -> list[str]:
        """An apply plans in the same process, which is the fastest way that an engine has."""
        if verb == "check":
            return ["plan", "-input=false", "-detailed-exitcode"]
        return ["destroy" if verb == "destroy" else "apply", "-input=false", "-auto-approve"]


UNIT = """
terraform {{
  source = "{source}"
}}

generate "backend" {{
  path      = "backend.tf.json"
  if_exists = "overwrite"
  contents  = jsonencode({{ terraform = {{ backend = {{ local = {{ path = "${{get_terragrunt_dir()}}/state" }} }} }} }})

  disable_signature = true
}}
"""

NODE_UNIT = """
dependency "base" {{
  config_path  = "../base"
  mock_outputs = {{ subnets = {{}} }}

  mock_outputs_allowed_terraform_commands = ["init"]
}}

inputs = merge({inputs}, {{ base = dependency.base.outputs }})
"""


class Terragrunt(Peer):
    name = "Terragrunt"
    # More only costs memory while the processor is the limit; the scenario `parallelism` shows it.
    busy_parallelism = CORES
    # Enough to keep the cores busy while plugins sleep.
    waiting_parallelism = 10 * CORES

    def configure(self) -> None:
        base = UNIT.format(source=self.modules / "base-infrastructure")
        write(self.folder / "units/base/terragrunt.hcl", f"{base}inputs = {json.dumps(self.base_variables())}\n")
        for name, node in self.nodes().items():
            inputs = json.dumps({"settings": self.cluster["settings"], "node": node})
            unit = UNIT.format(source=self.modules / "node") + NODE_UNIT.format(inputs=inputs)
            write(self.folder / "units" / name / "terragrunt.hcl", unit)

    def warm(self) -> None:
        self.run_all(self.busy_parallelism, "init")

    def do(self, verb: Verb) -> Cost:
        parallelism = self.waiting_parallelism if verb in ("bootstrap", "destroy") else self.busy_parallelism
        return self.run_all(parallelism, *self.engine_arguments(verb))

    def run_all(self, parallelism: int, *arguments: str) -> Cost:
        options = ["--working-dir", "units", "--tf-path", self.workload.engine, "--parallelism", str(parallelism)]
        # Concurrent inits race in that cache, and the mirror's plugins are linked and not copied in any case.
        options.append("--no-auto-provider-cache-dir")
        return self.run("terragrunt", "run", "--all", "--non-interactive", *options, "--", *arguments)


class SingleState(Peer):
    name = "single state"

    def configure(self) -> None:
        # A module that is called with for_each can't configure a plugin, so the root module does.
        for module in ("base-infrastructure", "node"):
            (self.modules / module / "provider.tf").unlink(missing_ok=True)
        settings = self.cluster["settings"]
        base = {"source": "./templates/ec2/base-infrastructure"} | self.base_variables()
        node = {"source": "./templates/ec2/node", "for_each": self.nodes(), "settings": settings}
        node |= {"node": "${each.value}", "base": "${module.base}"}
        root = {"provider": {"aws": {"region": settings["region"]}}, "module": {"base": base, "node": node}}
        write(self.folder / "main.tf.json", json.dumps(root))

    def warm(self) -> None:
        self.run(self.workload.engine, "init")

    def do(self, verb: Verb) -> Cost:
        return self.run(*self.command(verb))

    def check_from_cold(self) -> Cost:
        self.empty_cache()
        return self.run("sh", "-c", '"$1" init && "$@"', "sh", *self.command("check"))

    def command(self, verb: Verb) -> list[str]:
        return [self.workload.engine, *self.engine_arguments(verb), f"-parallelism={max(10, self.workload.nodes)}"]
