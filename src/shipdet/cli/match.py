"""The `match` subcommand."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from shipdet.errors import InputError, wrap_write_errors

app = typer.Typer()


@app.command()
def match(
    survey: Annotated[Path, typer.Argument(help="A survey's directory.")],
    licenses: Annotated[Path | None, typer.Option(help="An xlsx or CSV table of hull numbers and lengths.")] = None,
    ais: Annotated[Path | None, typer.Option(help="An AIS log: NMEA, or NOAA or Danish CSV.")] = None,
    previous: Annotated[Path | None, typer.Option(help="An earlier survey's directory.")] = None,
    utc_offset: Annotated[
        float | None, typer.Option(metavar="HOURS", help="Of the aircraft's clock, such as 8 for China. For --ais.")
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=HEADING", help="The license list's heading for hull_number, length or beam."),
    ] = None,
) -> None:
    """Check each vessel against licenses, AIS and an earlier survey, and write matches.csv."""
    from shipdet.register import storage
    from shipdet.register.findings import derive_findings
    from shipdet.register.matches_table import MATCHES_FILE_NAME
    from shipdet.register.statuses import Status
    from shipdet.survey.matching.reference_import import import_references
    from shipdet.survey.outputs.derived_files import write_derived_files
    from shipdet.utils.logging import console, exit_on_input_error, print_table

    directory = survey.parent if survey.is_file() else survey
    with exit_on_input_error():
        if not (directory / storage.METADATA_FILE_NAME).is_file():
            raise InputError(f"{survey} is not a survey's directory: it has no {storage.METADATA_FILE_NAME}.")
        if column and not licenses:
            raise InputError("--column needs --licenses.")
        with storage.lock_survey_directory(directory), wrap_write_errors(directory):
            register = storage.read_register(directory)
            references = import_references(
                directory,
                register,
                licenses=licenses,
                ais=ais,
                previous=previous,
                utc_offset_h=utc_offset,
                license_headings=dict(map(_parse_column_option, column or [])),
            )
            if not references.sources:
                raise InputError("There is nothing to match against.", hint="Add --licenses, --ais or --previous.")
            storage.save_register(directory, register)
            write_derived_files(directory, register, video=False)
    findings = derive_findings(register, references)
    if violations := [finding for finding in findings if finding.is_violation]:
        print_table(
            [
                {"id": finding.vessel_id, "hull_number": finding.hull_number, "status": finding.status}
                for finding in violations
            ]
        )
    counts = Counter(finding.status for finding in findings)
    console.print(f"Matched against {', '.join(references.sources.values())}.")
    console.print(", ".join(f"{status}: {counts[status]}" for status in Status if counts[status]) or "No vessels.")
    console.print(f"The reasons are in {directory / MATCHES_FILE_NAME} and {directory / storage.REPORT_FILE_NAME}.")


def _parse_column_option(text: str) -> tuple[str, str]:
    name, _, heading = text.partition("=")
    if not heading.strip():
        raise InputError(f"--column is '{text}', which is not NAME=HEADING.")
    return name.strip(), heading
