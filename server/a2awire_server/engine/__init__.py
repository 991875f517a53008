"""Runs tasks: stages their events, commits them in batches, and only then shows them."""
