"""Builds the request of a send from Python content."""

import uuid
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from a2awire_protocol import (
    Content,
    InvalidArgument,
    Role,
    SendMessageRequest,
    TaskPushNotificationConfig,
    parts,
    values,
)


class MessageOptions(TypedDict, total=False):
    """The keywords that `send` and `stream` share."""

    task_id: str | None  # the paused task that this message answers
    context_id: str | None
    message_id: str | None  # random unless given
    metadata: Mapping[str, Any] | None  # of the message
    request_metadata: Mapping[str, Any] | None
    reference_task_ids: Sequence[str]
    output_modes: Sequence[str]  # the media types that the caller accepts
    history_length: int | None
    push: TaskPushNotificationConfig | None  # a webhook for the task


def send_request(content: Sequence[Content], options: MessageOptions) -> SendMessageRequest:
    if unknown := options.keys() - MessageOptions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if not content:
        raise InvalidArgument.at("message.parts", "is required")
    request = SendMessageRequest()
    message = request.message
    message.role = Role.ROLE_USER
    message.message_id = options.get("message_id") or str(uuid.uuid4())
    for item in content:
        parts.fill_part(message.parts.add(), item)
    if not options:
        return request
    for name in ("reference_task_ids", "output_modes"):
        if isinstance(options.get(name), str):  # which would be sent letter by letter
            raise InvalidArgument.at(name, "must be a list")
    message.task_id = options.get("task_id") or ""
    message.context_id = options.get("context_id") or ""
    message.reference_task_ids.extend(options.get("reference_task_ids") or ())
    if metadata := options.get("metadata"):
        message.metadata.CopyFrom(values.to_struct(metadata))
    if metadata := options.get("request_metadata"):
        request.metadata.CopyFrom(values.to_struct(metadata, "request_metadata"))
    if modes := options.get("output_modes"):
        request.configuration.accepted_output_modes.extend(modes)
    if (history_length := options.get("history_length")) is not None:
        request.configuration.history_length = history_length
    if push := options.get("push"):
        request.configuration.task_push_notification_config.CopyFrom(push)
    return request
