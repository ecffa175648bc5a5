"""`python -m fusiond_client` checks a sensor's endpoint and credentials, without connecting."""

from fusiond_client import FusiondError
from fusiond_client.link import Address

try:
    print(f"valid for {', '.join(Address.of(None, None).endpoints)}")
except FusiondError as error:
    raise SystemExit(str(error)) from None
