import signal
import socket
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

import click

from fusiond.cli.options import FILE, config_option
from fusiond.errors import InputError

DEFAULT_URL = "http://127.0.0.1:9750"


def prepare_to_serve() -> None:
    if find_spec("starlette") is None or find_spec("uvicorn") is None:
        raise InputError("the page needs an extra: in a checkout, pip install '.[web]'")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))


@click.command("web")
@config_option(required=True)
@click.option("--listen", "url", default=DEFAULT_URL, show_default=True, metavar="URL")
@click.option(
    "--snapshots",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder of pictures, each named after a decision: ID.jpg.",
)
@click.option("--secret-file", type=FILE, help="A secret to log in with, which outlasts a restart.")
@click.option("--certificate-file", type=FILE, help="For https://, which other hosts need.")
@click.option("--key-file", type=FILE, help="That certificate's private key.")
def command(
    config_path: Path,
    url: str,
    snapshots: Path | None,
    secret_file: Path | None,
    certificate_file: Path | None,
    key_file: Path | None,
) -> None:
    """Serve a page that shows who came, and on which to label visits and lock people out."""
    prepare_to_serve()
    from fusiond.bridges.address import Security
    from fusiond.bridges.serving import listen, read_token, serve
    from fusiond.config import read_settings
    from fusiond.web.access import Login
    from fusiond.web.app import page

    _refuse_plain_text(url)
    login = Login(read_token(secret_file) if secret_file else None)
    app = page(read_settings(config_path), login, snapshots)
    listener = listen(url, Security(certificate_file=certificate_file, key_file=key_file))
    address = _address_to_open(url, listener.port)
    if secret_file:
        # This one stays valid, so it must not be left in a log.
        click.echo(f"Open {address} and log in with the secret in {secret_file}")
    else:
        click.echo(f"Open {login.link(address)}")
    serve(app, listener)


def _refuse_plain_text(url: str) -> None:
    """`listen` would too, but it advises an option that the page does not have."""
    from fusiond.config.site import is_loopback

    host = None
    with suppress(ValueError):
        host = urlsplit(url).hostname
    if url.startswith("http://") and host and not is_loopback(host):
        raise InputError("beyond loopback the page needs https:// and --certificate-file")


def _address_to_open(url: str, port: int) -> str:
    parts = urlsplit(url.strip())
    host = parts.hostname or ""
    if host in ("0.0.0.0", "::"):
        host = socket.gethostname()
    return f"{parts.scheme}://{f'[{host}]' if ':' in host else host}:{port}"
