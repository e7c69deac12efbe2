"""Commands, threads and the kernel's network settings."""

import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from threading import Thread
from typing import TypeVarTuple

Arguments = TypeVarTuple("Arguments")


def run(*command: str | Path, stdin: str | None = None) -> str:
    return subprocess.run(command, input=stdin, text=True, check=True, stdout=subprocess.PIPE).stdout.strip()


def ip(*commands: str, options: Sequence[str] = ()) -> None:
    run("ip", *options, "-batch", "-", stdin="\n".join(commands))


def sysctl(settings: Mapping[str, int]) -> None:
    for name, value in settings.items():
        Path("/proc/sys/net/ipv4", name).write_text(str(value))


def background(function: Callable[[*Arguments], object], *arguments: *Arguments) -> None:
    Thread(target=function, args=arguments, daemon=True).start()
