"""A real PostgreSQL on a private port, in a temporary folder.

POSTGRES_PROGRAMS names the folder of another version's programs, to test on that one.
"""

import glob
import itertools
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

_CHOSEN = os.environ.get("POSTGRES_PROGRAMS")
if _CHOSEN:  # for the tests that run pg_dump, which must be as new as its server
    os.environ["PATH"] = f"{Path(_CHOSEN).resolve()}{os.pathsep}{os.environ['PATH']}"


_reservations = []


def free_port():
    """A port that refuses connections until a server is started on it.

    Linux gives a port that is bound to nobody who asks for just any, such as another test, but
    lets a server that names it listen there. Other systems do not, so there it is not kept.
    """
    kept = socket.socket()
    kept.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    kept.bind(("127.0.0.1", 0))
    port = kept.getsockname()[1]
    if sys.platform == "linux":
        _reservations.append(kept)
    else:
        kept.close()
    return port


def programs_folder():
    if _CHOSEN:
        return Path(_CHOSEN).resolve()
    found = sorted(glob.glob("/usr/lib/postgresql/*/bin/pg_ctl")) or [shutil.which("pg_ctl")]
    return found[-1] and Path(found[-1]).resolve().parent


class Postgres:
    """`durable=False` skips fsync, which only a power cut would show."""

    def __init__(self, durable=False):
        self.port = free_port()
        self.settings = {"fsync": durable}  # for its next start
        self._names = (f"test_{number}" for number in itertools.count())
        # PostgreSQL refuses to run as root.
        self.user = "postgres" if os.geteuid() == 0 else None

    @staticmethod
    def installed():
        return bool(programs_folder())

    def __enter__(self):
        self.make_folder()
        options = "-D data -U postgres -A trust -E UTF8 --no-sync --wal-segsize 1"
        self._run("initdb", *options.split())
        self.start()
        return self

    def __exit__(self, *exception):
        if (self.folder / "data" / "postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self.folder)

    def make_folder(self):
        self.folder = Path(tempfile.mkdtemp(prefix="a2awire-postgres-"))
        if self.user:
            shutil.chown(self.folder, self.user)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self.folder}"
        options += "".join(f" -c {name}={value}" for name, value in self.settings.items())
        self._run("pg_ctl", "start", "-w", "-D", "data", "-l", "log", "-o", options)

    def stop(self):
        """As in a crash: with no checkpoint."""
        self._run("pg_ctl", "stop", "-w", "-D", "data", "-m", "immediate")

    def follow(self, primary):
        """Starts as a standby, from a new copy of the primary's files."""
        shutil.rmtree(self.folder / "data", ignore_errors=True)
        options = "-D data --write-recovery-conf --checkpoint fast --no-sync --no-manifest"
        self._run("pg_basebackup", *primary._address(), *options.split())
        self.start()

    def promote(self):
        self._run("pg_ctl", "promote", "-w", "-D", "data")

    def new_database(self, *options):
        name = next(self._names)
        self._run("createdb", *self._address(), *options, name)
        return self.url_of(name)

    def url_of(self, database):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def _address(self):
        return "-h", "127.0.0.1", "-p", str(self.port), "-U", "postgres"

    def _run(self, program, *arguments):
        command = [programs_folder() / program, *arguments]
        subprocess.run(
            command, cwd=self.folder, user=self.user, check=True, stdout=subprocess.DEVNULL
        )


class Cluster:
    """A primary, whose every commit waits until its standby has it."""

    def __init__(self):
        self.primary, self.standby = Postgres(), Postgres()
        for server in (self.primary, self.standby):
            server.settings |= {
                "synchronous_standby_names": "walreceiver",
                "wal_keep_size": "64MB",
                "wal_retrieve_retry_interval": "50ms",
            }

    def __enter__(self):
        self.standby.make_folder()
        self.primary.__enter__()
        self.standby.follow(self.primary)
        return self

    def __exit__(self, *exception):
        self.standby.__exit__()
        self.primary.__exit__()

    def fail_over(self):
        """The primary crashes, and comes back at its old port as the new primary's standby."""
        self.primary.stop()
        self.standby.promote()
        self.primary, self.standby = self.standby, self.primary
        self.standby.follow(self.primary)
