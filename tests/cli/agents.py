"""An agent that does what the first word of its message says."""

import asyncio

from a2awire_protocol import File, Part, to_dict
from a2awire_server import AuthRequired, Failed, InputRequired, agent

NASTY = "\x1b]0;owned\x07\x1b[2J\x9b31m[red]x[/red]\rState: forged\u202e\n\nState: forged\u2028"
NASTY_NAMES = ["../../up.txt", "/etc/abs.txt", "..\\win.txt", ".bashrc", "-rf", "..", "NUL.txt"]
NASTY_NAMES += ["a\nb\x1b[2J$(id).txt", "é" * 300 + ".txt"]


@agent(name="puppet", input_modes=["*/*"])
async def puppet(turn):
    """Does as it is told."""
    if turn.state.pop("asked", False):
        yield f"So it is {turn.text}."
        return
    match turn.text.split()[:1]:
        case ["ask"]:
            turn.state["asked"] = True
            await turn.artifact("First thoughts", name="Notes")
            raise InputRequired("Which colour?")
        case ["sign-in"]:
            turn.state["asked"] = True
            raise AuthRequired("Sign in first.", out_of_band=True)
        case ["fail"]:
            raise Failed("Out of paint.")
        case ["chunks"]:
            await turn.progress("Thinking")
            for chunk in ("one ", "two\r", "\n\nthree"):
                yield chunk
        case ["hang"]:
            yield "Begun\n"
            await turn.progress("Busy [/x] \x1b[2J")
            await asyncio.Event().wait()
        case ["flood"]:
            while True:
                yield "line\n" * 100
                await turn.save()
        case ["mixed"]:
            await turn.artifact("Summary", {"total": 3}, name="Report", metadata={"by": "puppet"})
            yield File("table.csv", b"a,b\n")
            yield b"1,2\n"
            yield File("far.png", url="http://127.0.0.1/far.png")
        case ["nasty"]:
            await turn.progress(NASTY)
            files = [File(name, b"content", "text/plain") for name in NASTY_NAMES]
            await turn.artifact(NASTY, {NASTY: NASTY}, *files, name=NASTY)
            raise Failed(NASTY)
        case ["who"]:
            yield {
                "caller": turn.caller.name,
                "tenant": turn.tenant,
                "extensions": sorted(turn.extensions),
                "trace": turn.headers.get("x-trace"),
            }
        case ["request"]:
            yield to_dict(turn.request)
        case _:
            yield Part(text=turn.text)


@puppet.quick_reply
async def quick(turn):
    return "pong" if turn.text == "ping" else None
