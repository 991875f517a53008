"""Reads a server's Prometheus metrics."""

import aiohttp
from prometheus_client.parser import text_string_to_metric_families


async def scrape(server, headers=None):
    """Gives `value(name, **labels)`: the sum of the samples that match. Some must."""
    async with aiohttp.request("GET", f"{server.url}/metrics", headers=headers) as response:
        families = text_string_to_metric_families(await response.text())
    samples = [sample for family in families for sample in family.samples]

    def value(name, **labels):
        found = [s.value for s in samples if s.name == name and labels.items() <= s.labels.items()]
        assert found, f"no sample of {name} has {labels}"
        return sum(found)

    return value
