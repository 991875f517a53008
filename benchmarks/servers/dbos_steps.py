"""DBOS, the peer for steps. Each line that it is sent runs one workflow of ten steps.

The socket only paces the work, so next to nothing of a call's cost is counted against it.
"""

import socketserver
import sys

from dbos import DBOS


@DBOS.step()
def work(number):
    return {"number": number}


@DBOS.workflow()
def ten_steps():
    for number in range(10):
        work(number)
    return "done"


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        for _ in self.rfile:
            self.wfile.write(f"{ten_steps()}\n".encode())


if __name__ == "__main__":
    port, _, store = sys.argv[1:]
    url = store.replace("sqlite:", "sqlite:///")
    DBOS(config={"name": "bench", "system_database_url": url, "enable_otlp": False})
    DBOS.launch()
    socketserver.ThreadingTCPServer.allow_reuse_address = True  # the port is reserved for it
    socketserver.ThreadingTCPServer(("127.0.0.1", int(port)), Handler).serve_forever()
