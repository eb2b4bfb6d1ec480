"""`simtl serve`."""

from typing import Annotated

import typer

from simtl.cli import options
from simtl.extras import require_extra


def serve(
    settings: options.SettingsArgument = None,
    model: options.ModelsOption = None,
    host: Annotated[str, typer.Option(help="0.0.0.0 lets other machines in.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 7860,
    max_megabytes: Annotated[int, typer.Option(min=1, help="The largest upload.")] = 400,
    max_minutes: Annotated[int, typer.Option(min=1, help="The longest upload.")] = 30,
    window: options.WindowOption = None,
    quiet_db: options.QuietOption = None,
    device: options.DeviceOption = "auto",
    precision: options.PrecisionOption = "auto",
    beams: options.BeamsOption = None,
    encoder_weights: options.WeightsOption = None,
    text_encoder: options.TextEncoderOption = None,
) -> None:
    """Serve a web page that captions what is uploaded or recorded, and print its address."""
    require_extra("web", "starlette", "uvicorn")
    from simtl.captioning import load
    from simtl.captioning.timeline import Windowing
    from simtl.web import server
    from simtl.web.uploads import Limits

    windowing = Windowing(**options.given(window=window, quiet_db=quiet_db))
    with server.listen(host, port) as listener:
        captioner = load(
            options.models(model),
            device=device,
            precision=precision,
            decoding=options.decoding(settings),
            beams=beams,
            encoder_weights=encoder_weights,
            text_encoder=text_encoder,
        )
        server.serve(captioner, listener, Limits(max_megabytes, max_minutes), windowing)
