"""The templates of all pages."""

import base64
import hashlib
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markdown_it import MarkdownIt

from bench.report.style import words

_SCRIPT = (files("bench.report") / "templates" / "report.js").read_text("utf-8")

# A card's links lead into the repository, which need not be where the page is.
_MARKDOWN = MarkdownIt("commonmark", {"html": False})
_MARKDOWN.add_render_rule("link_open", lambda *_: "")
_MARKDOWN.add_render_rule("link_close", lambda *_: "")

_TEMPLATES = Environment(
    loader=PackageLoader("bench.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters |= {"words": words, "markdown": _MARKDOWN.render}


def render(template: str, **values: object) -> str:
    """The page allows only its own script, by its hash."""
    script_hash = base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()
    return _TEMPLATES.get_template(template).render(values, script=_SCRIPT, script_hash=script_hash)
