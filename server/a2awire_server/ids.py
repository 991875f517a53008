"""Ids for tasks, contexts and messages."""

import os
import time


def new_id() -> str:
    """A version 7 UUID: 74 random bits, after a time that keeps database indexes compact."""
    when, noise = f"{time.time_ns() // 1_000_000:012x}", os.urandom(10).hex()
    variant = "89ab"[int(noise[19], 16) & 3]
    return f"{when[:8]}-{when[8:]}-7{noise[:3]}-{variant}{noise[3:6]}-{noise[6:18]}"
