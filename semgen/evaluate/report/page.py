"""The HTML page that every report uses."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined

from semgen.evaluate.report.charts import Chart
from semgen.evaluate.report.tables import Table


@dataclass(frozen=True)
class ItemList:
    """A numbered list. The lists of one row are shown side by side."""

    title: str
    entries: Sequence[str]
    highlighted: Collection[int] = ()  # indices into `entries`


@dataclass(frozen=True)
class Section:
    """Its parts are shown in the order of the fields.

    Each line of `text` is a paragraph, in which backticks enclose code.
    """

    title: str
    text: str = ""
    code: str | None = None
    charts: Sequence[Chart] = ()
    list_rows: Sequence[Sequence[ItemList]] = ()
    tables: Sequence[Table] = ()
    subsections: Sequence[Section] = ()
    is_collapsed: bool = False  # whether only the title shows until it is clicked


def render_page(title: str, subtitle: str, sections: Sequence[Section]) -> str:
    """Render `title`, `subtitle` and `sections` as self-contained HTML, with all text escaped.

    The first section is the conclusion: it is shown in a box, without its title.
    """
    environment = Environment(
        loader=PackageLoader(__package__, ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    template = environment.get_template("page.html")
    return template.render(title=title, subtitle=subtitle, sections=sections)
