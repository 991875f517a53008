import os
import subprocess
import sys

import pytest

from tests.support.processes import A2AWIRE

EVERY_HELP = """
import sys, typer
from a2awire_cli.main import app, run

def visit(command, path):
    assert run([*path, "--help"]) == 0
    for name, inner in getattr(command, "commands", {}).items():
        visit(inner, [*path, name])

visit(typer.main.get_command(app), [])
sys.exit(" ".join({"grpc", "aiohttp", "uvicorn"} & sys.modules.keys()) or None)
"""


def test_help_at_every_level_loads_no_network_library():
    done = subprocess.run([sys.executable, "-c", EVERY_HELP], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "Remove a webhook" in done.stdout


async def test_help_and_version(cli):
    assert await cli("help", "task", "get") == await cli("task", "get", "-h")
    assert (await cli("-v")).out.startswith("a2awire 0.")
    bare = await cli("task")
    assert bare.status == 2 and "push-config" in bare.out
    (await cli("task", "fetch")).failed_with(2, "a2awire task --help")
    (await cli("send", "hi")).failed_with(2, "--agent-card")


@pytest.mark.parametrize("shell", ["zsh", "fish", "powershell"])
async def test_there_is_a_completion_script(cli, shell):
    assert "_A2AWIRE_COMPLETE" in (await cli("completion", shell)).out


async def test_bash_completes_a_flag(cli):
    script = (await cli("completion", "bash")).out
    press_tab = "COMP_WORDS=(a2awire send --tra); COMP_CWORD=2; _a2awire_completion a2awire"
    done = subprocess.run(
        ["bash", "-c", f'{script}\n{press_tab}; echo "${{COMPREPLY[@]}}"'],
        capture_output=True,
        text=True,
        env=os.environ | {"PATH": f"{A2AWIRE.parent}{os.pathsep}{os.environ['PATH']}"},
    )
    assert done.stdout == "--transport\n"
