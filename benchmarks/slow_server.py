"""Serves a folder's photos on loopback, each 50 ms late and made distinct. Prints its port, and stops within an hour.

Usage: slow_server.py FOLDER
"""

import asyncio
import sys
from pathlib import Path

from aiohttp import web


async def main(folder):
    photos = [path.read_bytes() for path in sorted(folder.rglob("*.jpg"))]

    async def answer(request):
        await asyncio.sleep(0.05)
        number = int(request.path[1:-4])
        return web.Response(body=photos[number % len(photos)] + str(number).encode(), content_type="image/jpeg")

    runner = web.ServerRunner(web.Server(answer, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    print(runner.addresses[0][1], flush=True)
    await asyncio.sleep(3600)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
