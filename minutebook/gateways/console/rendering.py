"""Renders templates. Everything is escaped, except the `Markup` that filters return."""

from asyncio import to_thread
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.responses import HTMLResponse

import minutebook
from minutebook.api import methods
from minutebook.gateways.console import charts, markdown, template_filters


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        finalize=template_filters.visible,
    )
    templates.globals |= {
        "methods": {method.name: method for method in methods.METHODS},
        "build": minutebook.__version__,
        "pictures": template_filters.PICTURES,
        "token_kinds": charts.TOKENS,
    }
    templates.filters |= {
        "tokens": charts.tokens,
        "markdown": markdown.markdown,
        "code": markdown.code,
        **template_filters.FILTERS,
    }
    return templates


async def rendered(template: str, status: int = 200, /, **shown: Any) -> HTMLResponse:
    def render() -> str:
        return _templates().get_template(f"{template}.html").render(shown)

    return HTMLResponse(await to_thread(render), status)
