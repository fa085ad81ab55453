"""The ways in which the simulator fails on purpose."""

import asyncio

from aiohttp import web

from askagain.simulator.wire import event

_PAGE = "<html><head><title>502 Bad Gateway</title></head><body>simulated</body></html>"


async def fail(fault: str, request: web.Request) -> web.StreamResponse:
    if fault in ("429", "500"):
        return web.json_response({"error": {"message": "a simulated fault"}}, status=int(fault))
    if fault == "html":
        return web.Response(text=_PAGE, content_type="text/html")
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    await response.write(event({"choices": [{"index": 0, "delta": {"content": "cut short"}}]}))
    if fault == "reset" and request.transport:
        request.transport.abort()
    elif fault == "stall":
        await asyncio.Event().wait()
    elif fault == "error_then_done":
        await response.write(
            event({"error": {"message": "a simulated fault"}}) + b"data: [DONE]\n\n"
        )
    elif fault == "endless":
        more = event({"choices": [{"index": 0, "delta": {"content": "and so on " * 5000}}]})
        while True:
            await response.write(more)
            await asyncio.sleep(0)
    return response
