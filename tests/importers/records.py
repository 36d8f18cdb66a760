"""Records as each harness writes them, with only the fields that a test cares about."""

import json

SESSION = "11111111-1111-4111-8111-111111111111"
OTHER_SESSION = "22222222-2222-4222-8222-222222222222"
TIME = "2026-03-02T09:00:00.000Z"


def jsonl(*records):
    """Bytes pass through as they are."""
    return b"".join(r if isinstance(r, bytes) else json.dumps(r).encode() + b"\n" for r in records)


def claude(kind, uuid, parent, **more):
    place = {"uuid": uuid, "parentUuid": parent, "sessionId": SESSION, "cwd": "/srv/shop"}
    return {"type": kind, **place, "timestamp": TIME, **more}


def user(uuid, parent, content, **more):
    return claude("user", uuid, parent, message={"role": "user", "content": content}, **more)


def assistant(uuid, parent, block, *, response=None, tokens=1, model="sonnet", **more):
    message = {
        "id": response or f"msg-{uuid}",
        "role": "assistant",
        "model": model,
        "content": [{"type": "text", "text": block} if isinstance(block, str) else block],
        "usage": {"input_tokens": 10, "output_tokens": tokens},
    }
    return claude("assistant", uuid, parent, message=message, **more)


def tool_use(call, name="Bash", **arguments):
    return {"type": "tool_use", "id": call, "name": name, "input": arguments}


def tool_result(uuid, parent, call, content, **more):
    block = {"type": "tool_result", "tool_use_id": call, "content": content}
    return user(uuid, parent, [block], **more)


def chat(*texts):
    """A Claude Code conversation in which the person and the model take turns."""
    return [
        (assistant if index % 2 else user)(f"m{index}", f"m{index - 1}" if index else None, text)
        for index, text in enumerate(texts)
    ]


def codex(kind, **payload):
    return {"timestamp": TIME, "type": kind, "payload": payload}


def item(kind, **payload):
    return codex("response_item", type=kind, **payload)


def event(kind, **payload):
    return codex("event_msg", type=kind, **payload)


def said(role, text):
    kind = "output_text" if role == "assistant" else "input_text"
    return item("message", role=role, content=[{"type": kind, "text": text}])


def token_count(*, total, last):
    """Each is (input, of which cached, output)."""
    names = ("input_tokens", "cached_input_tokens", "output_tokens")
    info = {
        "total_token_usage": dict(zip(names, total, strict=True)),
        "last_token_usage": dict(zip(names, last, strict=True)),
    }
    return event("token_count", info=info)


def pi_header(**more):
    return {"type": "session", "id": SESSION, "timestamp": TIME, "cwd": "/srv/shop", **more}


def pi(kind, *place, **more):
    """`place` is the entry's id and its parent's, which version 1 does not have."""
    ids = dict(zip(("id", "parentId"), place, strict=False))
    return {"type": kind, **ids, "timestamp": TIME, **more}


def pi_said(role, text, *place, **more):
    usage = {"usage": {"input": 10, "output": 5}} if role == "assistant" else {}
    content = [{"type": "text", "text": text}]
    return pi("message", *place, message={"role": role, "content": content, **usage, **more})
