"""What is stored must be readable, so here even a coded error is a fault."""

import json

from minutebook.playback.recording import Recording


def read_back(book, session_id):
    try:
        for view in ("context", "branch", "transcript"):
            messages = list(book.transcript(session_id, view=view))
        list(book.events(session_id))
        list(book.usage(by=["day", "model"]))
        book.search_page("the", session_id=session_id)
        book.list_sessions()
        if any(message.is_prompt and not message.abandoned for message in messages):
            for turn in Recording(book, session_id).turns:
                json.dumps([step.update for step in turn.steps], allow_nan=False)
    except Exception as error:
        raise AssertionError("it cannot be read back") from error.__cause__ or error
