"""Templates. Everything is escaped, but for what `prose` and `formats` have made safe."""

from asyncio import to_thread
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.responses import HTMLResponse

import minutebook
from minutebook.gateways.console import formats, prose
from minutebook.wire import methods


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        finalize=formats.visible,
    )
    templates.globals |= {"methods": methods, "build": minutebook.__version__}
    templates.filters |= {"markdown": prose.markdown, "code": prose.code, **formats.FILTERS}
    return templates


async def rendered(template: str, status: int = 200, /, **shown: Any) -> HTMLResponse:
    def render() -> str:
        return _templates().get_template(f"{template}.html").render(shown)

    return HTMLResponse(await to_thread(render), status)
