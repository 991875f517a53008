"""Runs a command that serves, and stops it once it is up. Fails if it never comes up."""

import os
import signal
import subprocess
import sys

with subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE, start_new_session=True) as server:
    came_up = any(line.startswith(b"Try it:") for line in server.stdout)
    if came_up:
        os.killpg(server.pid, signal.SIGTERM)
        server.stdout.read()
sys.exit(not came_up)
