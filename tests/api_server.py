"""A stand-in for an OpenAI-compatible server, on loopback."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def api_server(answer):
    """`answer(body)` gives a text, a choice or an HTTP status. Yields the URL and the requests."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            seen.append(body := body | {"key": self.headers["Authorization"]})
            given = "Hello" if body["messages"][-1]["content"] == "Hi" else answer(body)
            status, sent = 200, {"choices": [given]}
            if isinstance(given, int):
                status, sent = given, {"error": {"message": f"no, {body['key']}"}}
            elif isinstance(given, str):
                sent = {"choices": [{"message": {"content": given}, "finish_reason": "stop"}]}
            with suppress(OSError):
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Retry-After-Ms", "1")
                self.end_headers()
                self.wfile.write(json.dumps(sent).encode())

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", seen
        finally:
            server.shutdown()
