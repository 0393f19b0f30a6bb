"""Serves a folder's photos on loopback, each one late and made distinct. Prints its port, and stops within an hour.

Usage: slow_server.py FOLDER [DELAY_IN_SECONDS]

A photo's URL is /NUMBER.jpg. The server shares the machine with its client, so it parses only what that needs. A line
on stdin makes it print its CPU seconds, the requests since the last such line, and the seconds that they took.
"""

import asyncio
import sys
import time
from pathlib import Path


class Tally:
    requests, first, last = 0, 0.0, 0.0

    def report(self):
        if not sys.stdin.readline():
            asyncio.get_running_loop().remove_reader(sys.stdin)
        print(time.process_time(), self.requests, self.last - self.first, flush=True)
        self.requests = 0


class Connection(asyncio.Protocol):
    def __init__(self, photos, delay, tally):
        self.photos, self.delay, self.tally, self.received = photos, delay, tally, b""

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.received += data
        if self.received.endswith(b"\r\n\r\n"):
            if not self.tally.requests:
                self.tally.first = time.monotonic()
            self.tally.requests += 1
            asyncio.get_running_loop().call_later(self.delay, self.answer, self.received)
            self.received = b""

    def answer(self, request):
        number = request.split(b" ", 2)[1][1:-4]
        body = self.photos[int(number) % len(self.photos)] + number
        self.transport.write(
            b"HTTP/1.1 200 OK\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(body) + body
        )
        self.tally.last = time.monotonic()
        if b"connection: close" in request.lower():
            self.transport.close()


async def main(folder, delay=0.05):
    photos = [path.read_bytes() for path in sorted(Path(folder).rglob("*.jpg"))]
    loop, tally = asyncio.get_running_loop(), Tally()
    server = await loop.create_server(lambda: Connection(photos, float(delay), tally), "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    loop.add_reader(sys.stdin, tally.report)
    await asyncio.sleep(3600)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
