"""Access control for a loopback server, which other users of the computer and any web page can send requests to."""

import hmac
from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment
from wsgiref.util import shift_path_info

from werkzeug.wrappers import Response

HOST = "127.0.0.1"
RESPONSE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; "
        "frame-ancestors 'none'; base-uri 'none'; form-action 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def require_token(application: WSGIApplication, token: str) -> WSGIApplication:
    """Return `application` mounted at `/token/`, refusing requests with another Host or Origin than its own.

    The token is in the path because a cookie would be sent to every port of the host.
    """

    def check_request(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        host = environ.get("HTTP_HOST")
        port_suffix = "" if environ["SERVER_PORT"] == "80" else f":{environ['SERVER_PORT']}"
        is_expected_host = host in (f"{HOST}{port_suffix}", f"localhost{port_suffix}")  # prevents DNS rebinding
        is_same_origin = environ.get("HTTP_ORIGIN", f"http://{host}") == f"http://{host}"
        has_token = hmac.compare_digest((shift_path_info(environ) or "").encode(), token.encode())
        if is_expected_host and is_same_origin and has_token:
            return application(environ, start_response)
        message = "This address is not valid. Open the address that `shipdet review` printed; it changes at each start."
        return Response(message, 403, RESPONSE_HEADERS)(environ, start_response)

    return check_request
