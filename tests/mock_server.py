"""An OpenAI-compatible server on loopback that misbehaves on request. One word is one token."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "sk-made-up-0123456789"


def completion(content="A plain and helpful answer", finish="stop", prompt_tokens=1, **fields):
    message = {"role": "assistant", "content": content, **fields}
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 5}
    return 200, {}, {"choices": [{"message": message, "finish_reason": finish}], "usage": usage}


def failure(status, message="It broke", wait="0.01"):
    return status, {"Retry-After": wait}, {"error": {"message": message}}


class MockServer(ThreadingHTTPServer):
    """`answer(body)` gives (status, headers, JSON or bytes), or None to stay silent."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.answer = lambda body: completion()
        self.bodies, self.keys, self.closing = [], set(), threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        self.server.keys.add(self.headers["Authorization"])
        if (answer := self.server.answer(body)) is None:
            self.server.closing.wait(30)
            return
        status, headers, content = answer
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(content), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass
