"""The page."""

from jinja2 import Environment, PackageLoader

from foldwise.fitted.record import Fitted
from foldwise.fitted.summary import run_summary
from foldwise.store.output import PathLike, replacing


def write_report(fitted: Fitted, path: PathLike, rows: bool = True) -> None:
    templates = Environment(loader=PackageLoader("foldwise.report"), autoescape=True)
    page = templates.get_template("page.html").render(run_summary(fitted))
    with replacing(path) as stream:
        stream.write(page.encode())
