"""One HTML page that needs no other file, script or network."""

import base64
import io
from collections.abc import Callable
from datetime import datetime
from importlib.metadata import version

import jinja2
import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fusiond.evaluation.display import headlines, text_tables
from fusiond.evaluation.results import Evaluation
from fusiond.evaluation.tasks import evaluator_for


def _picture(draw: Callable[[Axes], None]) -> str:
    with matplotlib.rc_context({"text.parse_math": False, "svg.hashsalt": "", "font.size": 9}):
        figure = Figure((4, 3.3), layout="constrained")
        axes = figure.subplots()
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        draw(axes)
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return base64.b64encode(svg.getvalue()).decode()


def report(evaluation: Evaluation, source: str, made: datetime) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("fusiond.evaluation", "."), autoescape=True
    )
    plots = evaluator_for(evaluation.policy.task.name).plots(evaluation)
    return templates.get_template("report.html").render(
        source=source,
        made=f"{made:%Y-%m-%d %H:%M %Z}",
        release=version("fusiond"),
        headlines=[*headlines(evaluation.figures), *evaluation.figures["notes"]],
        pictures=[(title, _picture(draw)) for title, draw in plots],
        tables=text_tables(evaluation.figures),
    )
