"""Templates to a page. Every value is escaped, and the page's policy lets it run one script and fetch nothing."""

import base64
import hashlib
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from foldwise.families import family_of
from foldwise.fitted.results import describe_settings
from foldwise.report import wording
from foldwise.report.charts import HEIGHT, WIDTH
from foldwise.store.output import PathLike, check_report, replacing

type Context = dict[str, object]  # what a template, or one section of it, reads

# Every list on the page is capped too, so no table can make it large.
_LONGEST_TEXT = 1_000
_FILTERS = (
    wording.counted,
    *(wording.count, wording.direction, wording.metric_name, wording.number, wording.opening, wording.percent),
    *(wording.beside, wording.quoted, wording.score, wording.short, describe_settings),
)


@dataclass(frozen=True, repr=False)
class Page:
    """An HTML document, which a notebook shows in a frame that keeps its styles and its script to itself."""

    html: str

    def save(self, path: PathLike) -> None:
        check_report(path)
        with replacing(path) as stream:
            stream.write(self.html.encode(errors="replace"))

    def __repr__(self) -> str:
        return "<foldwise report: a notebook shows it, and .save('report.html') writes it>"

    def _repr_html_(self) -> str:
        frame = 'title="foldwise report" sandbox="allow-scripts" style="width: 100%; height: 720px; border: 0"'
        return f'<iframe {frame} srcdoc="{escape(self.html)}"></iframe>'


def render(template: str, context: Context) -> Page:
    return Page(_templates().get_template(template).render(context))


def script_digest(script: str) -> str:
    """By which a Content-Security-Policy names the script."""
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()


@cache
def _templates() -> Environment:
    loader = PackageLoader("foldwise.report")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, finalize=_capped)
    templates.filters |= {function.__name__: function for function in _FILTERS} | {"along": _along}
    script = _asset("page.js")
    templates.globals |= {
        "family_of": family_of,
        "script": script,
        "digest": script_digest(script),
        "style": _asset("page.css") + _asset("pictures.css"),
        "version": version("foldwise"),
        "view_box": f"0 0 {WIDTH} {HEIGHT}",
    }
    return templates


def _asset(name: str) -> Markup:
    return Markup((files("foldwise.report") / "templates" / name).read_text("utf-8"))


def _capped(value: object) -> object:
    return wording.short(value, _LONGEST_TEXT) if isinstance(value, str) and not isinstance(value, Markup) else value


def _along(share: float) -> str:
    """A CSS length within the box."""
    return f"{min(max(share, 0), 1):.1%}"
