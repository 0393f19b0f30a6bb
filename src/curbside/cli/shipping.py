"""The commands that put a model to work elsewhere."""

from pathlib import Path
from typing import Annotated

import typer

from curbside.cli.options import Host, ModelName, Port, WorkspaceFolder
from curbside.cli.session import keep_serving, open_workspace
from curbside.settings import DEFAULT_WORKSPACE, LOOPBACK, SERVING_PORT

app = typer.Typer()

_PANEL = "Shipping"


@app.command(rich_help_panel=_PANEL)
def export(
    model: ModelName,
    file: Annotated[Path, typer.Argument(metavar="FILE.onnx", help="The file to write.")],
    check: Annotated[
        str | None, typer.Option(metavar="SOURCE", help="Photos to check it on. Default: its test split.")
    ] = None,
    sample: Annotated[
        int | None, typer.Option(metavar="N", help="How many. Default: 2,000, or 100 for a backbone.")
    ] = None,
    int8: Annotated[bool, typer.Option("--int8", metavar="", help="Quantise it, and report what that costs.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", metavar="", help="Replace the file.")] = False,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
) -> None:
    """Write a model as one ONNX file, checked against `predict`."""
    with open_workspace(workspace) as opened:
        done = opened.export(model, file, check=check, sample=sample, int8=int8, overwrite=overwrite)
        typer.echo(f"It gives predict's label on {done.agreement:.2%} of {done.checked:,} {done.checked_on}.")
        if done.accuracy is not None:
            typer.echo(f"Its accuracy on them is {done.accuracy:.2%}, and the model's {done.model_accuracy:.2%}.")
        typer.echo(f"Export: {file} ({done.file.stat().st_size / 1e6:,.1f} MB)")


@app.command(rich_help_panel=_PANEL)
def serve(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A model's folder or name, or `triage` for that alone.")
    ],
    host: Host = LOOPBACK,
    port: Port = SERVING_PORT,
    max_upload: Annotated[float, typer.Option(metavar="MIB", help="The largest request.")] = 25,
    queue: Annotated[int, typer.Option(metavar="N", help="Requests that may wait at once.")] = 256,
    unsure_below: Annotated[
        float, typer.Option(metavar="0..1", help="Mark answers under this confidence as unsure.")
    ] = 0,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
) -> None:
    """Answer over HTTP, with a page to drop photos on."""
    with open_workspace(workspace) as opened:
        keep_serving(
            opened.serve(model, host=host, port=port, max_upload=max_upload, queue=queue, unsure_below=unsure_below),
            browse=False,
        )
