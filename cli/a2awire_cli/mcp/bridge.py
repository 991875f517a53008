"""The MCP server: a tool for each agent, and three that go on with an agent's task."""

import itertools
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from mcp import MCPError, types
from mcp.server.lowlevel import Server

from a2awire_cli.mcp import files, schemas
from a2awire_cli.mcp.tool_call import Context, Outcome, ToolCall, text_block
from a2awire_client import Remote
from a2awire_client.tools import (
    AgentTool,
    MovedOn,
)
from a2awire_protocol import A2AError, Content, InvalidArgument, state_name
from a2awire_protocol.form_fields import Schema

_TASK_ID = {"task_id": "The id that came with the task."}
# The tools that are no agent: what each does, and its arguments besides `agent`.
_TASK_TOOLS = {
    "answer_question": (
        "Answers a question that an agent has asked, and waits for the agent to go on.",
        {"question_id": "The id that came with the question.", "answer": "Text, or JSON."},
    ),
    "wait_for_task": ("Waits for an agent's task that is still going on.", _TASK_ID),
    "cancel_task": ("Cancels an agent's task that is still going on, or asks.", _TASK_ID),
}
_PLAIN_INPUT: Schema = {
    "type": "object",
    "properties": {
        "message": {"type": "string", "description": "What to ask or tell the agent."},
        "context_id": {"type": "string", "description": "To go on with an earlier conversation."},
    },
    "required": ["message"],
}


class Bridge:
    """Offers agents as the tools of the MCP server `server`.

    Use it with `async with`, whose end waits for the cancels of calls that were cut off.
    """

    def __init__(self, remotes: list[Remote], files_from: Path | None) -> None:
        self._files_from = files_from
        self._agents: dict[str, AgentTool] = {}
        for tool in map(AgentTool, remotes):
            names = itertools.chain([tool.name], (f"{tool.name}_{n}" for n in itertools.count(2)))
            tool.name = next(n for n in names if n not in self._agents and n not in _TASK_TOOLS)
            self._agents[tool.name] = tool
        tools = [*map(self._agent_tool, self._agents.values()), *map(self._task_tool, _TASK_TOOLS)]
        self._tools = {tool.name: tool for tool in tools}
        self.server: Server[Any] = Server(
            "a2awire", version=version("a2awire"), on_list_tools=self._list, on_call_tool=self._call
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for agent in self._agents.values():
            await agent.finish_cancels()

    def _agent_tool(self, agent: AgentTool) -> types.Tool:
        arguments = schemas.as_object(agent.input_schema or _PLAIN_INPUT)
        if _takes_files(agent):
            about = files.describe_references(self._files_from)
            listed = {"type": "array", "items": {"type": "string"}, "description": about}
            arguments["properties"] = {**arguments.get("properties", {}), "files": listed}
        return types.Tool(
            name=agent.name,
            title=agent.remote.card.name,
            description=agent.description,
            input_schema=arguments,
            output_schema=schemas.as_object(agent.result_schema) if agent.result_schema else None,
        )

    def _task_tool(self, name: str) -> types.Tool:
        description, arguments = _TASK_TOOLS[name]
        properties = {"agent": {"type": "string", "enum": list(self._agents)}} | {
            key: {"type": "string", "description": about} for key, about in arguments.items()
        }
        schema = {"type": "object", "properties": properties, "required": list(properties)}
        return types.Tool(name=name, description=description, input_schema=schema)

    async def _list(self, context: Context, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=list(self._tools.values()))

    async def _call(self, context: Context, params: types.CallToolRequestParams) -> Outcome:
        if params.name not in self._tools:
            raise MCPError(types.INVALID_PARAMS, f"there is no tool {params.name!r}")
        given = params.arguments or {}
        try:
            agent = self._agents.get(params.name)
            if not (agent and agent.input_schema):  # a typed agent checks its own input
                _check_texts(given, self._tools[params.name].input_schema)
            call = ToolCall(agent or self._agents[given["agent"]], context, is_own_tool=bool(agent))
            try:
                return await self._dispatch(call, params, given)
            except MovedOn as moved:
                return call.present(await call.agent.wait(moved.task_id), note=str(moved))
        except A2AError as error:
            words = f"{type(error).__name__}: {error}"
            if task_id := error.metadata.get("taskId"):
                words += f" (task_id {task_id})"
            return types.CallToolResult(content=[text_block(words)], is_error=True)

    async def _dispatch(
        self, call: ToolCall, params: types.CallToolRequestParams, given: dict[str, Any]
    ) -> Outcome:
        agent = call.agent
        if params.request_state:  # the host has shown a question, and repeats its call
            reply = (params.input_responses or {}).get(schemas.ANSWER)
            return await call.go_on(await agent.question(params.request_state), reply)
        match params.name:
            case "answer_question":
                question_id, answer = given["question_id"], given["answer"]
                result = await agent.answer(question_id, answer, watcher=call.report)
            case "wait_for_task":
                result = await agent.wait(given["task_id"])
            case "cancel_task":
                state = state_name((await agent.remote.cancel(given["task_id"])).status.state)
                return types.CallToolResult(content=[text_block(f"The task is {state}.")])
            case _:
                context_id = None if agent.input_schema else given.get("context_id")
                content = self._content(agent, dict(given))
                result = await agent.start(*content, context_id=context_id, watcher=call.report)
        return await call.conclude(result)

    def _content(self, agent: AgentTool, given: dict[str, Any]) -> list[Content]:
        references = (given.pop("files", None) or []) if _takes_files(agent) else []
        if not (isinstance(references, list) and all(isinstance(r, str) for r in references)):
            raise InvalidArgument.at("files", "must be a list of texts")
        attached = [files.read_reference(each, self._files_from) for each in references]
        if not agent.input_schema:
            return [given["message"], *attached]
        return [given, *attached]


def _takes_files(agent: AgentTool) -> bool:
    """Whether the tool has the argument `files`. A typed agent may have its own of that name."""
    if not agent.input_schema:
        return True
    modes = set(agent.remote.card.default_input_modes) - {"text/plain", "application/json"}
    own_arguments = schemas.as_object(agent.input_schema).get("properties", ())
    return bool(modes) and "files" not in own_arguments


def _check_texts(given: dict[str, Any], schema: Schema) -> None:
    """Checks the arguments that are the bridge's own, all of which but `files` are text."""
    for name, about in schema["properties"].items():
        value = given.get(name)
        if name == "files" or (value is None and name not in schema["required"]):
            continue
        if not isinstance(value, str):
            raise InvalidArgument.at(name, "must be given, as text")
        if value not in about.get("enum", [value]):
            raise InvalidArgument.at(name, "must be one of " + ", ".join(about["enum"]))
