from a2awire_server import Turn, agent


@agent
async def echo(turn: Turn) -> str:
    """Says back what it hears."""
    return turn.text
