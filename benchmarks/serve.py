"""The throughput and the latency of a running `serve`.

    python benchmarks/serve.py throughput http://127.0.0.1:8000/v1 ensemble
    python benchmarks/serve.py latency http://127.0.0.1:8000/v1 small [MODEL_OF_THE_LONG_REQUESTS]

Serve a run of two-digit-sums.yaml. `throughput` asks for sums, and checks that every client gets
its own reply. `latency` needs long replies, so serve the run with
`--overrides model.rollout.max_new_tokens=256 model.rollout.stop=null`.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from threading import Barrier, Event

from openai import OpenAI

_LONG_REQUESTS, _ROUNDS = 8, 5


def ask(client, model, question, expression, **options):
    return client.chat.completions.create(
        model=model,
        messages=[{"role": "user", "content": question}],
        temperature=0,
        extra_body={"fields": {"expression": expression}, "samples": 1},
        **options,
    )


def ask_sum(client, model, number, **options):
    expression = f"{10 + number} + {99 - number // 2}"
    reply = ask(client, model, f"What is {expression}?", expression, **options)
    return reply.choices[0].message.content


def ask_at_length(client, model, number):
    question = f"Write a long story about {number + 2} sailors."
    return ask(client, model, question, "Story", stream=True)


def throughput(client, model):
    ask_sum(client, model, 0)
    found = []
    for clients in (1, 64):
        began = time.perf_counter()
        with ThreadPoolExecutor(clients) as pool:
            found.append(list(pool.map(lambda n: ask_sum(client, model, n), range(64))))
        print(f"{clients} at once: {64 / (time.perf_counter() - began):.2f} requests a second")
    print(f"{sum(map(str.__eq__, *found))} of 64 replies are the same both ways")


def latency(client, model, busy_model=None):
    def short_seconds():
        times = []
        for number in range(_ROUNDS):
            began = time.perf_counter()
            ask_sum(client, model, number, max_tokens=6)
            times.append(time.perf_counter() - began)
        return median(times), max(times)

    def keep_busy(number):
        """Whether the request ran until the short ones had ended."""
        with ask_at_length(client, busy_model or model, number) as stream:
            next(stream)
            started.wait()
            return any(measured.is_set() for _ in stream)

    began = time.perf_counter()
    times = [time.perf_counter() - began for _ in ask_at_length(client, model, 0)]
    print(f"A stream of {len(times)} chunks: the first at {times[0]:.2f} s of {times[-1]:.1f} s")
    alone, _ = short_seconds()
    started, measured = Barrier(_LONG_REQUESTS + 1), Event()
    with ThreadPoolExecutor(_LONG_REQUESTS) as pool:
        busy = pool.map(keep_busy, range(_LONG_REQUESTS))
        started.wait()
        beside, worst = short_seconds()
        measured.set()
    print(
        f"A short request: {alone:.2f} s alone, and {beside:.2f} s (at most {worst:.2f} s) beside "
        f"{sum(busy)} long ones, which is {beside / alone:.1f} times as long"
    )


if __name__ == "__main__":
    measure, url, *models = sys.argv[1:]
    measures = {"throughput": throughput, "latency": latency}
    measures[measure](OpenAI(base_url=url, api_key="none", max_retries=0), *models)
