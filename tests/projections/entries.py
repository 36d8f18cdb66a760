def user(text, **fields):
    return {"role": "user", "text": text, **fields}


def assistant(text, **fields):
    return {"role": "assistant", "text": text, **fields}


def call(*call_ids, name="bash", arguments="", text=""):
    calls = [
        {"type": "tool_call", "call_id": id_, "name": name, "arguments": arguments}
        for id_ in call_ids
    ]
    return assistant(text, parts=calls)


def result(*call_ids, text="done", failed=False):
    results = [
        {"type": "tool_result", "call_id": id_, "text": text, "failed": failed} for id_ in call_ids
    ]
    return {"role": "tool", "parts": results}


def chunk(text, message_id="out", **fields):
    return {"type": "output_chunk", "message_id": message_id, "text": text, **fields}


def end(message_id="out"):
    return {"type": "output_end", "message_id": message_id}


def spent(input_tokens, response_id):
    return {"type": "usage", "usage": {"input_tokens": input_tokens}, "response_id": response_id}


def session_with(book, *entries, **options):
    session_id = book.create_session(**options).id
    if entries:
        book.append(session_id, entries)
    return session_id
