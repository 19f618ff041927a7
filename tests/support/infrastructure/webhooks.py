"""A webhook receiver on the loopback interface."""

import base64
import secrets
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook, WebhookVerificationError


@dataclass
class Attempt:
    path: str
    headers: dict
    body: bytes
    event: dict | None  # None unless it verified with the standard's own library
    answer: int | str


class Receiver:
    """Set `answer` to a status, "drop" or "trickle", or to a function that returns one of these.

    `deploy(kind, **receiver.settings)` or `Server(**receiver.environment)` sends to it.
    """

    def __init__(self, answer=204):
        self.answer, self.attempts, self.closing = answer, [], threading.Event()
        self.secret = "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()
        self.token = secrets.token_hex(8)
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self.server.receiver = self
        self.url = f"http://127.0.0.1:{self.server.server_port}/hook?token={self.token}"
        self.settings = {"webhook_url": self.url, "webhook_secret": self.secret}
        self.environment = {f"EXAMLENS_{k.upper()}": v for k, v in self.settings.items()}

    @property
    def events(self):
        """The payloads that verified and were accepted, repeats included."""
        return [attempt.event for attempt in self.attempts if attempt.answer == 204]

    @property
    def statuses(self):
        """The status that `events` gives for each job's id."""
        return {event["data"]["job_id"]: event["data"]["status"] for event in self.events}

    @contextmanager
    def simulate_outage(self, answer="drop"):
        before, self.answer = self.answer, answer
        try:
            yield
        finally:
            self.answer = before

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_error):
        self.closing.set()
        self.server.shutdown()
        self.server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        receiver, headers = self.server.receiver, dict(self.headers)
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        try:
            event = Webhook(receiver.secret).verify(body, headers)
            answer = receiver.answer() if callable(receiver.answer) else receiver.answer
        except WebhookVerificationError:
            event, answer = None, 401
        receiver.attempts.append(Attempt(self.path, headers, body, event, answer))
        with suppress(ConnectionError):
            if answer == "trickle":
                self.wfile.write(b"HTTP/1.1 204 No Content\r\nEndless: ")
                while not receiver.closing.wait(0.05):
                    self.wfile.write(b"x")
            elif answer != "drop":
                self.send_response(answer)
                self.send_header("Location", "/elsewhere")
                self.end_headers()

    def log_message(self, *_arguments):
        pass
