"""Markdown and code that anyone may have written, as HTML that runs and fetches nothing."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name

from minutebook.domain import limits

_ELSEWHERE = re.compile(r"(https?://|mailto:)", re.IGNORECASE)
_LINK = 'rel="noopener noreferrer nofollow" target="_blank"'
# Not all of Pygments: some rarely used lexers take exponential time on crafted text.
_LANGUAGES = frozenset(
    [
        "bash",
        "c",
        "cpp",
        "css",
        "diff",
        "dockerfile",
        "go",
        "html",
        "java",
        "javascript",
        "js",
        "json",
        "kotlin",
        "php",
        "py",
        "python",
        "rb",
        "ruby",
        "rs",
        "rust",
        "sh",
        "shell",
        "sql",
        "toml",
        "ts",
        "typescript",
        "xml",
        "yaml",
    ]
)
_SPANS = HtmlFormatter(nowrap=True)


def markdown(text: str) -> Markup:
    if len(text) > limits.MARKDOWN_CHARS.value:
        return Markup('<p class="typed">{}</p>').format(text)
    return Markup(_parser().render(text))


def code(text: str, language: str = "") -> Markup:
    language = language.lower()
    if language in _LANGUAGES and len(text) <= limits.COLOURED_CHARS.value:
        return Markup(highlight(text, _lexer(language), _SPANS))
    return escape(text)


@cache
def _lexer(language: str) -> Lexer:
    return get_lexer_by_name(language, stripnl=False, ensurenl=False)


@cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("js-default", {"html": False, "breaks": True, "maxNesting": 20})
    for name, rule in _RULES.items():
        parser.add_render_rule(name, rule)
    # A relative link would pass for one of the console's own.
    parser.validateLink = lambda url: bool(_ELSEWHERE.match(url))  # type: ignore[method-assign]
    return parser


def _link(_self: Any, tokens: Sequence[Token], index: int, *_: Any) -> str:
    target = escape(tokens[index].attrs["href"])
    return f'<a href="{target}" title="{target}" {_LINK}>'


def _image(_self: Any, tokens: Sequence[Token], index: int, *_: Any) -> str:
    """Loading it would tell a stranger who is reading, and whatever an agent put in its URL."""
    about, source = escape(tokens[index].content), escape(tokens[index].attrs["src"])
    return f'<span class="withheld">Image not loaded: {about} <code>{source}</code></span>'


def _fence(_self: Any, tokens: Sequence[Token], index: int, *_: Any) -> str:
    language = next(iter(tokens[index].info.split()), "")
    return f'<pre tabindex="0"><code>{code(tokens[index].content, language)}</code></pre>'


def _cell(_self: Any, tokens: Sequence[Token], index: int, *_: Any) -> str:
    """Its alignment is a class, since the content security policy allows no inline style."""
    side = str(tokens[index].attrs.get("style", "")).rpartition(":")[2]
    return f'<{tokens[index].tag} class="{side}">'


_RULES = {"link_open": _link, "image": _image, "fence": _fence, "th_open": _cell, "td_open": _cell}
