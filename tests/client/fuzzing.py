"""Damages a sound JSON document in a few places."""

import copy

from hypothesis import strategies as st

_ODD = [None, True, False, 0, -1, 2**53 + 1, 10**400, 0.5, float("nan"), "", "x", "\ud800", "\0"]


def _places(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


@st.composite
def damaged(draw, document):
    """A sound document with a few values dropped, replaced, wrapped or moved."""
    root = [copy.deepcopy(document)]
    for _ in range(draw(st.integers(1, 4))):
        places = list(_places(root))
        holder, key = places[draw(st.integers(0, len(places) - 1))]
        other, other_key = places[draw(st.integers(0, len(places) - 1))]
        moved, damage = copy.deepcopy(other[other_key]), draw(st.integers(0, 5))
        if damage == 0 and holder is not root:
            del holder[key]
        elif damage == 1 and isinstance(holder, dict):
            holder[str(other_key)] = moved
        elif damage == 2:
            holder[key] = draw(st.sampled_from([moved, [holder[key]], {"x": holder[key]}, [], {}]))
        else:
            holder[key] = draw(st.text(max_size=8) if damage == 3 else st.sampled_from(_ODD))
    return root[0]
