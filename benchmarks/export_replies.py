"""How many of `predict`'s greedy replies another tool gives, from an export.

    lightning-cohort fit -c benchmarks/two-digit-sums.yaml
    lightning-cohort export runs/two-digit-sums --policy small --output EXPORT
    lightning-cohort predict -c runs/two-digit-sums/config.yaml --team small --output ours.jsonl \\
        --questions '{generator: arithmetic, split: val, size: 128}'
    python benchmarks/export_replies.py ours.jsonl EXPORT
    python benchmarks/export_replies.py ours.jsonl EXPORT --url http://127.0.0.1:8000/v1 --model M

With no URL it runs the snippet in the export's card. docs/export.md starts each server.
"""

import argparse
import json
import re
from contextlib import chdir
from pathlib import Path


def by_snippet(export):
    code = re.search(r"```python\n(.*?)```", (export / "README.md").read_text(), re.S)[1]
    with chdir(export.parent):
        exec(code, names := {})
    return names["answer"]


def by_server(export, url, model, renders):
    from openai import OpenAI

    client = OpenAI(base_url=url, api_key="none", max_retries=0)
    config = json.loads((export / "generation_config.json").read_text())
    settings = {"model": model, "temperature": 0, "stop": config["stop"]}
    settings["max_tokens"] = config["max_new_tokens"]
    if renders:
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(export)

    def answer(question, **columns):
        chat = [{"role": "user", "content": question}]
        if renders:
            options = {"chat_template": "trained", "add_generation_prompt": True, "tokenize": False}
            prompt = tokenizer.apply_chat_template(chat, **options, **columns)
            text = client.completions.create(prompt=prompt, **settings).choices[0].text
        else:
            more = {"chat_template_kwargs": columns}
            reply = client.chat.completions.create(messages=chat, extra_body=more, **settings)
            text = reply.choices[0].message.content
        return f"{columns['expression']} ={text}"

    return answer


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("ours", type=Path, help="predict's output")
    parser.add_argument("export", type=Path)
    parser.add_argument("--url", help="an OpenAI-compatible server")
    parser.add_argument("--model", default="", help="the model's name there")
    parser.add_argument("--render", action="store_true", help="apply the template here, for GGUF")
    args = parser.parse_args()
    if args.url:
        answer = by_server(args.export, args.url, args.model, args.render)
    else:
        answer = by_snippet(args.export.resolve())
    rows, same = [json.loads(line) for line in args.ours.read_text().splitlines()], 0
    for row in rows:
        theirs = answer(row["question"], expression=row["id"].removeprefix("arithmetic:"))
        # A server leaves the stop text out of its reply.
        ours = row["reply"].removesuffix("\n") if args.url else row["reply"]
        same += theirs == ours
        if theirs != ours:
            print(f"ours {ours!r}, theirs {theirs!r}")
    print(f"{same} of {len(rows)} replies are the same")


if __name__ == "__main__":
    main()
