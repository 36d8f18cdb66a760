"""What people and models type: cron expressions, Markdown, searches, scores and commands."""

import re
from datetime import UTC, datetime

from minutebook.domain.schedules.timetable import first_slot
from minutebook.formats.actions import commits, tools
from minutebook.gateways.console import markdown as prose
from minutebook.projections.actions.filters import PathFilter
from minutebook.projections.search.words import without_json_escapes
from tests.fuzz.harness import Parser
from tests.fuzz.mutations import as_text, odd_number, or_bytes, spoil_bytes
from tests.fuzz.targets import places

_CRONS = [
    b"Europe/Berlin 30 2 * * MON-SUN",
    b"Australia/Lord_Howe */15 1-3 L 4,10 *",
    b"UTC 0 0 12 LW * 5L",
    b"America/New_York 0 9 1-7/2 JAN-JUN 1#2",
    b"UTC @daily",
]
_MARKDOWN = b"""# Totals
> *One* **two** ~~three~~ `four` <script>alert(1)</script> &amp; &#x41;
1. [a link](https://example.com/a "Title") and ![an image](https://example.com/b)
   - <https://example.com> and [another](javascript:alert(1))

| a | b |
|:--|--:|
| 1 | 2 |

```python
def total(lines): return f"{sum(lines)}"  # <b>
```
"""
_TAG = re.compile(r"</?(\w*)")
_HARMLESS_TAG = re.compile(r"h[1-6r]|[abps]|br|em|li|[ou]l|pre|code|span|strong|blockquote|t\w+")
_TARGET = re.compile(r'<a href="(?!https?://|mailto:)', re.IGNORECASE)


def cron(_scratch):
    """An input is a zone and then an expression."""

    def spoil(chance, data):
        words, others = data.split(), chance.choice(_CRONS).split()[1:]
        words[chance.randrange(1, len(words))] = chance.choice([*others, odd_number(chance)])
        return b" ".join(words)

    def feed(data):
        zone, _, expression = as_text(data).partition(" ")
        now = datetime(2026, 3, 28, tzinfo=UTC)
        assert first_slot(expression, zone, now, floor_seconds=60) > now, "it fires in the past"

    return Parser(_CRONS, or_bytes(spoil), feed)


def markdown(_scratch):
    def feed(data):
        html = prose.markdown(data.decode(errors="replace"))
        assert all(map(_HARMLESS_TAG.fullmatch, _TAG.findall(html))), "it lets a tag through"
        assert not _TARGET.search(html), "it links to a script or to the console"

    return Parser([_MARKDOWN], spoil_bytes, feed)


def search(_scratch):
    book, _ = places.store()

    def feed(data):
        without_json_escapes(data.decode(errors="replace"))
        book.search_page(as_text(data))

    seeds = ["refund order", 'NEAR("café" OR 東京*) text:a^ -b', r"the\norder \u00e9\ud83d"]
    return Parser([seed.encode() for seed in seeds], spoil_bytes, feed)


def scores(_scratch):
    """An input is a filter. The score that it names is given, and the filter must find it."""
    book, _ = places.store()

    def feed(data):
        name, _, value = (text := as_text(data)).partition("=")
        book.list_sessions(scores=[text])
        score = book.add_score(session := book.create_session().id, name, value)
        assert book.list_sessions(scores=[f"{name}={score.value}"], id_prefix=session).total == 1

    seeds = ["quality=-1.5e2", "safe=True", "the verdict=très bien"]
    return Parser([seed.encode() for seed in seeds], spoil_bytes, feed)


def actions(_scratch):
    """An input is a call's arguments, its output and a glob all at once."""

    def feed(data):
        text = data.decode(errors="replace")
        for tool in ("Bash", "exec", "apply_patch", "write_stdin"):
            for effect in tools.effects_of(tool, tools.arguments_of(text)):
                if effect.commit:
                    commits.made(effect.commit, text, "succeeded")
        PathFilter(text[:100], "file").matches(text[100:200])

    seeds = [
        "cd 'a b' && (sudo sed -i s/a/b/ src/*.{py,md}; cat <x >>$HOME/[a-c]) | curl -d @y a.test",
        "git commit -qm \"$(cat <<'E'\nFix\nE\n)\" && git log -1\n[main 1a2b3c4] Fix",
        '{"command": ["sh", "-c", "cp a b/"], "workdir": "c:/w", "paths": ["a", {"path": "b"}]}',
        'const p = "*** Add File: a" + x; tools.apply_patch(p); tools.exec_command({cmd: `rm a`})',
    ]
    return Parser([seed.encode() for seed in seeds], spoil_bytes, feed)
