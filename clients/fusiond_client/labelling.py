"""Telling the daemon what a decision really was, once that is known."""

from fusiond_client.conversation import request
from fusiond_client.link import Credentials, Endpoints


def label(
    id_: int | str,
    truth: str,
    *,
    subject: str | None = None,
    endpoint: Endpoints = None,
    credentials: Credentials = None,
    timeout: float = 30.0,
) -> int:
    """Store "genuine", "impostor" or "attack" for a decision's id, or for an attempt's one visit.

    `subject` is who it really was. Returns how many decisions were labelled, once that is durable.
    """
    message = {"label": [{"id": id_, "label": truth, "subject": subject}]}
    return int(request(message, endpoint, credentials=credentials, timeout=timeout)["labelled"])
