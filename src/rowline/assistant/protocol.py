"""The tools as a server of the official SDK."""

import inspect
from typing import Any

import msgspec
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Receive, Scope, Send

from rowline._core.errors import RowlineError
from rowline._version import __version__
from rowline.assistant import tools


def _server(api: tools.Api) -> Server[Any]:
    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_described(*each) for each in tools.TOOLS.items()])

    async def call_tool(_: object, request: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            text, failed = await tools.call(api, request.name, request.arguments or {}), False
        except RowlineError as error:
            text, failed = str(error).replace("`rowline tables`", "find_table"), True
        content = types.TextContent(type="text", text=text)
        return types.CallToolResult(content=[content], is_error=failed)

    return Server(
        "rowline",
        version=__version__,
        instructions=tools.INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def _described(name: str, tool: type[tools.Tool]) -> types.Tool:
    schema = msgspec.json.schema(tool)["$defs"][tool.__name__]
    return types.Tool(
        name=name,
        description=inspect.getdoc(tool),
        input_schema={k: v for k, v in schema.items() if k not in ("title", "description")},
        annotations=types.ToolAnnotations(read_only_hint=True, open_world_hint=False),
    )


async def serve_stdio(api: tools.Api) -> None:
    server = _server(api)
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


async def answer_request(api: tools.Api, scope: Scope, receive: Receive, send: Send) -> None:
    """Nothing is kept between requests, so each has only the rights of its own token."""
    manager = StreamableHTTPSessionManager(
        _server(api), stateless=True, json_response=True, json_cancel_on_disconnect=True
    )
    async with manager.run():
        await manager.handle_request(scope, receive, send)
