"""The `a2awire` command."""

import typer

from a2awire_cli.serve import serve

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(serve)


@app.callback()
def about() -> None:
    """Serve and call Agent2Agent (A2A) agents."""


def main() -> None:
    app()
