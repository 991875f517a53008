import asyncio
import contextlib
import os

import hypothesis
import pytest

from a2awire_server import Server
from tests.support.postgres import Postgres
from tests.support.processes import ServerProcess
from tests.support.webhooks import Receiver
from tests.support.wire import BINDINGS, open_wire

# FUZZ_EXAMPLES=100000 turns the brief, seeded runs into a long search.
_examples = int(os.environ.get("FUZZ_EXAMPLES", 0))
hypothesis.settings.register_profile(
    "a2awire",
    derandomize=not _examples,
    max_examples=_examples or 100,
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("a2awire")

for _name in [name for name in os.environ if name.startswith("A2AWIRE_")]:
    del os.environ[_name]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_skips_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_skips_in_ci((yield))


def _fail_skips_in_ci(report):
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def postgres():
    """One PostgreSQL for many tests. A test that stops the database starts its own."""
    if not Postgres.installed():
        pytest.skip("needs PostgreSQL's server programs")
    with Postgres() as server:
        yield server


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def store(request, tmp_path):
    """The location of an empty store, of each kind in turn."""
    return _empty_store(request, tmp_path)


@pytest.fixture(params=["sqlite", "postgres"])
def durable_store(request, tmp_path):
    return _empty_store(request, tmp_path)


def _empty_store(request, folder):
    if request.param == "postgres":
        return request.getfixturevalue("postgres").new_database()
    return "memory" if request.param == "memory" else f"sqlite:{folder}/tasks.db"


@pytest.fixture(params=BINDINGS)
def binding(request):
    return request.param


@pytest.fixture
async def exits():
    async with contextlib.AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def skip_time():
    """`await skip_time(seconds)` moves the loop's clock on, and returns when its timers have fired.

    With it a test can set a limit that no stall of the machine reaches, and still see it run out.
    """

    async def skip(seconds):
        loop, fired = asyncio.get_running_loop(), asyncio.Event()
        clock = loop.time
        loop.call_later(seconds, fired.set)
        loop.time = lambda: clock() + seconds  # for good, since the loop ends with its test
        await fired.wait()

    return skip


@pytest.fixture
def serve(exits):
    """`await serve(agent, **settings)` starts a Server in this process, on free ports."""

    async def start(agent, **settings):
        defaults = {"port": 0, "grpc_port": 0, "store": "memory", "drain_timeout": 0}
        return await exits.enter_async_context(Server(agent, **defaults | settings))

    return start


@pytest.fixture
def spawn(exits, tmp_path):
    """`await spawn(*arguments)` runs `a2awire serve` in a process of its own, on free ports."""

    async def start(*arguments, **options):
        process = ServerProcess(*arguments, **{"cwd": tmp_path} | options)
        return await exits.enter_async_context(process)

    return start


@pytest.fixture
def dial(exits):
    """`await dial(server, binding)` gives a Wire to a Server or a ServerProcess."""

    async def connect(server, binding="grpc", **options):
        return await exits.enter_async_context(open_wire(server, binding, **options))

    return connect


@pytest.fixture
def start(serve, dial, binding):
    """`await start(agent, **settings)` serves it and gives a Wire, on each binding in turn."""

    async def serve_and_dial(agent, **settings):
        return await dial(await serve(agent, **settings), binding)

    return serve_and_dial


@pytest.fixture
def receiver(exits):
    """`await receiver()` starts a webhook receiver on loopback."""

    async def start(**options):
        return await exits.enter_async_context(Receiver(**options))

    return start
