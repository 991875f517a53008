"""A short run of `make chaos`, and proof that its checker can fail."""

import copy

import pytest

from a2awire_protocol.lifecycle import FAILED
from tests.chaos import plants
from tests.chaos.checker import check
from tests.chaos.run import gather_evidence, run_chaos
from tests.support.postgres import Postgres
from tests.support.wire import state_of


@pytest.mark.timeout(300)
@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_a_few_kills_break_no_promise(kind, tmp_path):
    if kind == "postgres" and not Postgres.installed():
        pytest.skip("needs PostgreSQL's server programs")
    counts, violations = await run_chaos(kind, 5, 1, tmp_path)
    assert violations == []
    assert counts["tasks cut off and failed"] + counts["tasks cut off and resumed"]


@pytest.mark.parametrize(
    ("plant", "caught_as"),
    [
        (plants.acknowledge_before_committing, "lost"),
        (plants.recover_nothing, "stranded"),
        (plants.repeat_streamed_events, "stream"),
    ],
)
async def test_a_planted_bug_is_caught(plant, caught_as, tmp_path):
    _, violations = await run_chaos("sqlite", 2, 1, tmp_path, plant, patience=2)
    assert caught_as in {name for name, _ in violations}


async def test_tampered_evidence_is_caught(tmp_path):
    honest, _ = await gather_evidence("sqlite", 5, 1, tmp_path)
    assert check(honest) == []

    def change_an_ending(evidence):
        story = next(s for s in evidence.stories if state_of(s.snapshots[-1]) == "completed")
        evidence.logs[story.task_id][-1].status_update.status.state = FAILED

    def lose_a_delivery(evidence):
        lost = evidence.deliveries[0].headers["webhook-id"]
        evidence.deliveries = [d for d in evidence.deliveries if d.headers["webhook-id"] != lost]

    def run_again(evidence):
        evidence.runs.update(evidence.runs.keys())

    for tamper, caught_as in (
        (change_an_ending, "terminal"),
        (lose_a_delivery, "webhook"),
        (lambda evidence: evidence.deliveries.reverse(), "webhook"),
        (run_again, "twice"),
    ):
        evidence = copy.deepcopy(honest)
        tamper(evidence)
        assert caught_as in {name for name, _ in check(evidence)}
