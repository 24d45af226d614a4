"""The throughput of a running `serve`, with one client and with 32 at once.

    python benchmarks/serve.py http://127.0.0.1:8000/v1 ensemble

It asks for sums, as the quick start does, and checks that every client gets its own reply.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

from openai import OpenAI


def main(url, model):
    client = OpenAI(base_url=url, api_key="none", max_retries=0)

    def ask(number):
        expression = f"{10 + number} + {99 - number // 2}"
        reply = client.chat.completions.create(
            model=model,
            messages=[{"role": "user", "content": f"What is {expression}?"}],
            temperature=0,
            extra_body={"fields": {"expression": expression}, "samples": 1},
        )
        return reply.choices[0].message.content

    ask(0)
    found = []
    for clients, count in ((1, 16), (32, 64)):
        began = time.perf_counter()
        with ThreadPoolExecutor(clients) as pool:
            found.append(list(pool.map(ask, range(count))))
        print(f"{clients} at once: {count / (time.perf_counter() - began):.2f} requests a second")
    alone, together = found
    print(f"{sum(map(str.__eq__, alone, together))} of {len(alone)} replies are the same both ways")


if __name__ == "__main__":
    main(*sys.argv[1:])
