"""The `review` subcommand."""

from pathlib import Path
from typing import Annotated

import typer

from shipdet.errors import InputError

DEFAULT_LIBRARY_DIRECTORY = Path("runs/survey")

app = typer.Typer()


@app.command()
def review(
    survey: Annotated[
        Path | None, typer.Argument(help="A survey's directory, or a directory of surveys. By default, runs/survey.")
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port on this computer; 0 is any free one.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in the default browser.")] = True,
) -> None:
    """Check, correct and report a survey's register in the browser, or start a new survey there."""
    import signal
    import threading
    import webbrowser

    from shipdet.register.storage import METADATA_FILE_NAME
    from shipdet.review.server import open_server
    from shipdet.review.workspace import Workspace, compute_survey_key
    from shipdet.utils.logging import console, exit_on_input_error

    with exit_on_input_error():
        if survey and not survey.is_dir():
            raise InputError(f"{survey} is not a directory.", hint="To survey a flight, run `shipdet review` alone.")
        if survey and (survey / METADATA_FILE_NAME).is_file():
            workspace = Workspace(DEFAULT_LIBRARY_DIRECTORY, survey)
            workspace.open_survey(key := compute_survey_key(survey))
            query = f"?survey={key}"
        else:
            workspace = Workspace(survey or DEFAULT_LIBRARY_DIRECTORY)
            query = ""
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with open_server(workspace, port) as (server, url):
            console.print(f"Open {url}{query}", "Keep this window open while you review. Ctrl+C stops.", sep="\n")
            if browser:  # a browser may not return until it is closed
                threading.Thread(target=webbrowser.open, args=(url + query,), daemon=True).start()
            server.run()  # returns on KeyboardInterrupt
