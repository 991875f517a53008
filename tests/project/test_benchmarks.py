"""The benchmarks still run, and still check their replies. No figure is asserted."""

import subprocess
import sys

from tests.support.processes import ROOT


def test_a_brief_round_of_all_three_servers(tmp_path):
    chart = tmp_path / "chart.svg"
    brief = ["calls", "--only=JSON-RPC", "--rounds=1", "--seconds=0", f"--chart={chart}"]
    command = [sys.executable, "-m", "benchmarks", *brief]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert printed.count("| Echo task, JSON-RPC, memory |") == 2
    assert "Echo task, JSON-RPC, memory" in chart.read_text()
