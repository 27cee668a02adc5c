"""The `shipdet` command. Each subcommand imports its code only when it runs."""

import typer

from shipdet.cli import dataset, detect, match, review, score, survey

app = typer.Typer(
    help="Find and measure ships. To train, run: python -m shipdet.train --help",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(survey.app)
app.add_typer(match.app)
app.add_typer(review.app)
app.add_typer(detect.app)
app.add_typer(dataset.app)
app.add_typer(score.app)
