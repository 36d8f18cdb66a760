"""Made-up secrets, assembled when the tests run so that no scanner finds one in the repository."""

import base64
import random
import string
import textwrap

from minutebook.domain.large_bodies import body_of


def letters(count, seed, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(seed).choices(alphabet, k=count - 2)) + "7Q"


def private_key(seed):
    body = base64.b64encode(random.Random(seed).randbytes(310)).decode()
    edge = "-----{} RSA PRIVATE" + " KEY-----"
    return "\n".join([edge.format("BEGIN"), *textwrap.wrap(body, 64), edge.format("END")])


KEY = "AK" + "IA" + letters(16, 1, string.ascii_uppercase + "234567")
TOKEN = "gh" + "p_" + letters(36, 2)
MASKED_KEY = "[redacted]".ljust(len(KEY), "*")


def everything(book, owner=None):
    """All that can be read back: rows, transcripts with their blobs, events and imported files."""
    found = []
    for row in book.sessions(owner=owner, archived="include"):
        found += [row, *book.events(row.id)]
        found += [body_of(part) for it in book.transcript(row.id) for part in it.parts]
        found += [b"".join(book.read_source(row.id, it)) for it in book.sources(row.id)]
    return repr(found)
