"""Made-up rows, answers and programs. Each depends only on its arguments."""

import json
import random

import pandas

from lightning_cohort import Problem

_WORDS = ("apples", "boxes", "each", "buys", "sells", "more", "half", "left", "Ravi", "the", "of")


def sentence(rng, words):
    return " ".join(rng.choices(_WORDS, k=words))


def rows(count, words=36):
    """Rows of about 250 bytes as JSON."""
    rng = random.Random(count)
    return [
        {"question": f"{sentence(rng, words)} {n}?", "answer": rng.randrange(999), "level": n % 5}
        for n in range(count)
    ]


def write_rows(path, table):
    frame = pandas.DataFrame(table)
    if path.suffix == ".csv":
        frame.to_csv(path, index=False)
    elif path.suffix == ".parquet":
        frame.to_parquet(path)
    else:
        frame.to_json(path, orient="records", lines=True)
    return str(path)


def fraction(rng):
    return rf"{rng.choice(['', '-'])}\frac{{{rng.randint(1, 40)}}}{{{rng.randint(2, 40)}}}"


def tuple_of_fractions(rng):
    items = [fraction(rng) for _ in range(rng.randint(2, 3))]
    return rf"\left({', '.join(items)}\right)"


def mixed_answer(rng):
    """An answer in one of the forms that competition problems have."""
    a, b, c = (rng.randint(2, 30) for _ in range(3))
    forms = [
        str(a * b),
        fraction(rng),
        rf"{a}\sqrt{{{b}}}",
        rf"\frac{{{a}\pi}}{{{b}}}",
        f"{a}x^2 - {b}x + {c}",
        f"y = {a}x + {b}",
        rf"(-\infty, {a}] \cup ({a + b}, \infty)",
        rf"\begin{{pmatrix}} {a} \\ -{b} \\ {c} \end{{pmatrix}}",
    ]
    return rng.choice(forms)


def boxed(rng, answer):
    """A reply of about 200 words, with some working before its answer."""
    steps = [f"{sentence(rng, 20)}, so $x = {rng.randrange(99)}$." for _ in range(8)]
    return "\n".join([*steps, rf"The answer is $\boxed{{{answer}}}$."])


def code_problem(kind):
    """A problem with 10 tests, and a template of programs for it that differ by a number."""
    if kind == "function":
        tests = [f"assert add({n}, 2) == {n + 2}" for n in range(10)]
        return Problem("Add.", fields={"test_list": tests}), "def add(a, b):\n    return a + b + {}"
    cases = {
        "inputs": [f"{n} 2\n" for n in range(10)],
        "outputs": [f"{n + 2}\n" for n in range(10)],
    }
    problem = Problem("Add.", fields={"input_output": json.dumps(cases)})
    return problem, "print(sum(map(int, input().split())) + {})"
