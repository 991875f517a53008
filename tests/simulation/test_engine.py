"""The engine against its model, with store faults and races between replicas."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.simulation import plants
from tests.simulation.history import check_history, histories
from tests.simulation.loop import examples

_RACES = [
    (("send", "resumable", "ask", False), 0),
    (("send", "plain", "pause", True), 0),
    (("send", "resumable", "signal", False), 0.4),
    (("fault", "commit", "reply lost", 1), 0),
    (("fault", "post", "request late", 0), 0),
    (("call", 2, ["subscribe", "answer", "answer"]), 0),
    (("call", 1, ["answer", "answer", "repeat"]), 0),
    (("call", 0, ["mail", "signal"]), 0),
    (("send", "resumable", "work", False), 0.1),
    (("send", "resumable", "pay", False), 0.1),
    (("partition", 0), 0),
    (("drain", 1), 0.1),
    (("send", "resumable", "auth", False), 0),
    (("call", 0, ["resume"]), 0.1),
    (("crash", 2), 0),
    (("call", 1, ["cancel", "cancel"]), 0),
]


@examples(40)
@given(
    actions=histories,
    replicas=st.sampled_from([1, 2, 3]),
    idle_after=st.sampled_from([0, 0.3, 3600]),
    max_running=st.sampled_from([100, 1]),
    seed=st.integers(0, 99),
)
def test_any_history_is_one_that_the_model_allows(actions, **options):
    check_history(actions, **options)


@examples(1, share=0.01)
@example(actions=_RACES, idle_after=0)
@given(actions=histories, idle_after=st.sampled_from([0, 3600]))
def test_a_history_on_postgresql_is_one_that_the_model_allows(postgres, actions, idle_after):
    check_history(actions, 3, database=postgres.new_database(), lease=0.3, idle_after=idle_after)


_DOUBLE_CLICK = [(("send", "plain", "ask", False), 0.2), (("call", 0, ["answer"] * 3), 0)]
_EARLY_SIGNAL = [(("send", "resumable", "signal", False), 0), (("call", 0, ["signal"]), 0)]


@pytest.mark.parametrize(
    ("plant", "actions", "symptom"),
    [
        (plants.let_any_answer_fit, _DOUBLE_CLICK, "met another question|verdict was wrong"),
        (plants.miss_a_post_while_letting_go, _EARLY_SIGNAL, "stuck"),
    ],
    ids=["a late answer is taken", "a post is missed"],
)
def test_a_planted_bug_is_caught(plant, actions, symptom, monkeypatch):
    plant(monkeypatch)
    with pytest.raises(AssertionError, match=symptom):
        for seed in range(300):  # it takes a race, which a few of these have
            check_history(actions, 2, seed, idle_after=0)
