"""The SDK's own client uses the tools."""

import asyncio
import json
import os

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from support.command import LAKE, ROWLINE
from support.page import READ, VALUES


async def solve_the_incident(client):
    """Germany's takings fell. Which run did that, to which rows, and what else does it reach?"""

    async def use(tool, **arguments):
        result = await client.call_tool(tool, arguments)
        assert not result.is_error, result.content[0].text
        assert len(result.content[0].text) < 20_000
        return json.loads(result.content[0].text)

    tools = (await client.list_tools()).tools
    assert len(tools) == 8 and all(each.annotations.read_only_hint for each in tools)
    misspelt = await client.call_tool("find_table", {"search": "takngs"})
    assert misspelt.is_error and "did you mean takings" in misspelt.content[0].text

    table = await use("find_table", search="takings")
    column = next(each["name"] for each in table["columns"] if each["type"] == "string")
    why, records, offset = {"table": table["name"], "where": [f"{column}=DE"]}, [], 0
    while offset is not None:
        page = await use("why", **why, offset=offset)
        records, offset = records + page["records"], page["next"]
    causes = [each for each in records if each["firstCause"]]
    [(source, version, run)] = {(each["table"], each["version"], each["run"]) for each in causes}
    [commit] = (await use("commits", runId=run))["items"]
    assert commit["table"].endswith("payments") and commit["jobName"].startswith("nightly_cleanup")
    [counts] = (await use("diff", table=source, head=version, summary=True))["records"]
    assert counts["deleted"] == commit["deleted"] >= len(causes) == 14
    life = await use("trace", table=source, where=[f"id={causes[0]['before']['id']}"])
    assert [each["change"] for each in life["records"]] == ["insert", "delete"]
    assert table["name"] in [each["node"] for each in (await use("impact", table=source))["items"]]
    assert source in [each["source"] for each in (await use("lineage", table="takings"))["items"]]
    query = f"SELECT state FROM runs WHERE run_id = '{run}'"
    assert (await use("sql", query=query))["records"] == [{"state": "COMPLETE"}]


def over_stdio(work, *arguments):
    async def main():
        words = ["mcp", *map(str, arguments)]
        async with Client(
            StdioServerParameters(command=ROWLINE, args=words, env=os.environ)
        ) as own:
            await work(own)

    asyncio.run(main())


def over_http(work, url, **headers):
    async def main():
        async with (
            httpx2.AsyncClient(headers=headers, timeout=300, trust_env=False) as http,
            Client(streamable_http_client(f"{url}/mcp", http_client=http)) as own,
        ):
            await work(own)

    asyncio.run(main())


def test_over_stdio(demo_store):
    over_stdio(solve_the_incident, "--store", demo_store, "--show-values", LAKE)


def test_over_http(team):
    headers = {"Authorization": f"Bearer {READ}", "Rowline-Values-Token": VALUES}
    over_http(solve_the_incident, team[1], **headers)


def test_values_need_the_right_to_them(team, monkeypatch):
    async def is_refused(client):
        assert not (await client.call_tool("commits", {"table": "takings"})).is_error
        result = await client.call_tool("trace", {"table": "takings", "where": ["country=DE"]})
        assert result.is_error and "values" in result.content[0].text

    monkeypatch.setenv("ROWLINE_READ_TOKEN", READ)
    over_stdio(is_refused, "--server", team[1])
    over_stdio(is_refused, "--store", team[0])
