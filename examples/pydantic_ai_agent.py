"""A Pydantic AI agent that streams its tokens and remembers the conversation.

    pip install 'pydantic-ai-slim[anthropic]'
    MODEL=anthropic:claude-sonnet-4-6 a2awire serve pydantic_ai_agent.py
    a2awire chat -a localhost:8000

That model needs ANTHROPIC_API_KEY. With no MODEL, Pydantic AI's offline test model answers.
"""

import os
from collections.abc import AsyncIterator
from datetime import UTC, datetime

import pydantic_ai as ai

from a2awire_protocol import TaskState, text_of
from a2awire_server import InputRequired, Turn, agent

REMEMBERED_TASKS = 20

llm = ai.Agent(os.environ.get("MODEL", "test"), instructions="Answer briefly.")


@llm.tool_plain
def current_time() -> str:
    """The date and time now, in UTC."""
    return datetime.now(UTC).isoformat(timespec="seconds")


@agent(input_modes=["text/plain"], output_modes=["text/plain"])
async def assistant(turn: Turn) -> AsyncIterator[str]:
    """Answers questions, and remembers what was said in the same context."""
    if not turn.text.strip():
        raise InputRequired("What would you like to know?")
    # Not `run_stream`, which stops at the first text even if a tool call follows it.
    async with llm.run_stream_events(turn.text, message_history=await recall(turn)) as events:
        async for event in events:
            match event:
                case ai.PartStartEvent(part=ai.TextPart(content=text)) if text:
                    yield text
                case ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text)) if text:
                    yield text
                case ai.FunctionToolCallEvent(part=call):
                    await turn.progress(f"Calling {call.tool_name}")


async def recall(turn: Turn) -> list[ai.ModelMessage]:
    """The task store is the memory, so it outlasts a restart and each caller has their own."""
    messages: list[ai.ModelMessage] = []
    for task in await turn.earlier_tasks(REMEMBERED_TASKS):
        if task.status.state == TaskState.TASK_STATE_COMPLETED and task.artifacts:
            question, answer = task.history[-1].parts, task.artifacts[0].parts
            messages.append(ai.ModelRequest([ai.UserPromptPart(text_of(question, "\n"))]))
            messages.append(ai.ModelResponse([ai.TextPart(text_of(answer))]))
    return messages
