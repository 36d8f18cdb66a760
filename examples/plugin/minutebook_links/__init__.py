"""A Minutebook plugin that collects the links mentioned in each session."""

import re

from minutebook.plugins import CustomProjection, Plugin, Query, Table, text_of

LINK = re.compile(r"https?://([\w.-]*\w)(?:[^\s<>\"')\]]*[\w/])?")

links = CustomProjection(
    "links",
    tables=[
        Table(
            "links",
            {"message": str, "url": str, "host": str, "mentions": int},
            key=["message", "url", "host"],
            indexes=[["host"]],
        )
    ],
    queries=[
        Query(
            "hosts",
            """
            SELECT host, sum(mentions) AS mentions, count(DISTINCT session_id) AS sessions
            FROM links GROUP BY host
            """,
            columns={"host": str, "mentions": int, "sessions": int},
            order=["-mentions"],
        ),
        Query(
            "to_host",
            "SELECT DISTINCT url, session_id FROM links WHERE host = lower(:host)",
            parameters={"host": str},
            columns={"url": str, "session_id": str},
        ),
    ],
)


@links.on("session.message_appended", "session.message_corrected", "session.output_closed")
def note_links(rows, event, content):
    message = event.facts.message_id
    rows.delete("links", message=message)  # A correction replaces the earlier text.
    if content:  # A redacted message has no content.
        for link in LINK.finditer(text_of(content.parts)):
            rows.add("links", message=message, url=link[0], host=link[1].lower(), mentions=1)


def plugin(options):
    return Plugin(version="1.0.0", projections=[links])
