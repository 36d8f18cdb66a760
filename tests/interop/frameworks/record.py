"""What the record shows of a framework's session."""

from minutebook.domain.large_bodies import body_of


def shown(book, key, view="transcript"):
    """Each message as its role, and its parts' types and bodies."""
    messages = book.transcript(book.get_session(key=key).id, view=view)
    return [(it.role, *((part.type, body_of(part)) for part in it.parts)) for it in messages]


def texts(book, key, view="transcript"):
    return [it.text for it in book.transcript(book.get_session(key=key).id, view=view)]


def redact(book, key, words):
    session_id = book.get_session(key=key).id
    message = next(it for it in book.transcript(session_id) if words in repr(it.parts))
    book.redact(session_id, message.version)


def holding(book, key, words):
    """The types of the events that still have these words anywhere."""
    events = book.events(book.get_session(key=key).id)
    return [it.type for it in events if words in repr((it.facts, it.content, it.original))]
