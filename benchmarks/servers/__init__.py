"""Three servers of the same agent. Each takes: HTTP port, gRPC port, store.

"chunks N" streams N chunks, "ticks N" streams the time N times, "ask" pauses on a question, and
any other text is echoed.
"""

CHUNK = "twenty characters ok"
TICK_SECONDS = 0.03
