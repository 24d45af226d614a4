"""Put requests to `serve`'s Answerer, with no HTTP."""

import asyncio

from lightning_cohort.core.event_loop import resolve
from lightning_cohort.serving.protocol import ChatRequest


def request(model, question="Q", **options):
    return ChatRequest(model=model, messages=[{"role": "user", "content": question}], **options)


def answer(answerer, *arguments, **options):
    """The reply, and each text that was streamed."""
    heard = []
    [reply] = resolve([answerer.answer(request(*arguments, **options), heard.append)])
    return reply, heard


def leave_early(answerer, model):
    async def leave():
        heard = asyncio.Event()
        task = asyncio.create_task(answerer.answer(request(model), lambda _: heard.set()))
        await heard.wait()
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()

    resolve([leave()])
