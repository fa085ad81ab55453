"""The ways in which the simulator fails on purpose."""

import asyncio

from aiohttp import web

from askagain.simulator.apis.api import Api
from askagain.simulator.model import Answer

_PAGE = "<html><head><title>502 Bad Gateway</title></head><body>simulated</body></html>"
_MESSAGE = "a simulated fault"


async def fail(fault: str, request: web.Request, api: Api, model: str) -> web.StreamResponse:
    if fault in ("429", "500"):
        return web.json_response(api.error(_MESSAGE), status=int(fault))
    if fault == "html":
        return web.Response(text=_PAGE, content_type="text/html")
    identity = {"id": "sim-fault", "created": 0, "model": model}
    answer = Answer(["cut short", "and so on " * 5000], [], "stop", identity=identity)
    response = web.StreamResponse(headers={"Content-Type": api.stream_type})
    await response.prepare(request)
    await response.write(api.opening(answer) + api.piece(answer, 0, 1))
    if fault == "reset" and request.transport:
        request.transport.abort()
    elif fault == "stall":
        await asyncio.Event().wait()
    elif fault == "error_then_done":
        await response.write(api.error_in_stream(_MESSAGE))
    elif fault == "endless":
        more = api.piece(answer, 1, 2)
        while True:
            await response.write(more)
            await asyncio.sleep(0)
    return response
