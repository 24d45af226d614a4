from dataclasses import replace

import pytest
import torch

from lightning_cohort import CohortError, Episode, Method, Problem, Request, Span
from lightning_cohort.methods import RENT, TTRL, CoRewarding, CoRL, Intuitor
from lightning_cohort.rollout.engines.base import Completion
from lightning_cohort.rollout.engines.transformers.engine import TransformersEngine
from tests import tiny


@pytest.mark.parametrize(("temperature", "top_p"), [(0.6, 1), (1.0, 1), (1.3, 1), (0.6, 0.5)])
def test_sampler_and_trainer_agree(pair, tmp_path, temperature, top_p):
    _, run = tiny.fit(tmp_path, pair, steps=3, rollout={"temperature": temperature, "top_p": top_p})
    assert max(run.metric("train/a/sampler_gap") + run.metric("train/b/sampler_gap")) < 1e-5


@pytest.mark.parametrize("only", ["a", "nobody"])
def test_a_sampler_that_disagrees_stops_the_run_with_or_without_a_signal(
    llama, tmp_path, monkeypatch, only
):
    sample = TransformersEngine.sample

    def off(self, *args):
        return [Completion(c.ids, [p - 0.1 for p in c.logprobs]) for c in sample(self, *args)]

    monkeypatch.setattr(TransformersEngine, "sample", off)
    with pytest.raises(CohortError, match=r"Step 1: .* 'a'.* 0.1 a token \(sampler_gap\)"):
        tiny.fit(tmp_path, {"a": {"model": llama}}, method=tiny.HighFirst(only=only))


def test_every_policy_step_and_run_has_its_own_random_stream(pair, tmp_path):
    def replies(name, seed):
        data = {"train": [Problem("Same?")]}
        _, run = tiny.fit(
            tmp_path / name, pair, seed=seed, data=data, method=tiny.HighFirst(only="")
        )
        return [reply for step in run.samples() for _, _, reply in step if len(reply) > 2]

    first = replies("first", 0)
    assert len(set(first)) == len(first) > 24
    assert replies("again", 0) == first
    assert not set(replies("other", 1)) & set(first)


def test_the_sampled_ids_are_trained_on_even_where_the_text_has_another_spelling(
    llama, tmp_path, monkeypatch
):
    cohort = tiny.load_cohort({"a": {"model": llama}})
    tokenizer = cohort.policies["a"].source.tokenizer
    apart, joined = (
        tokenizer.convert_tokens_to_ids(["a", "b"]),
        tokenizer.convert_tokens_to_ids("ab"),
    )
    prompts, fed = [], []

    def spell_apart(self, jobs, *_):
        prompts.extend(job.prompt for job in jobs)
        embedding = self._policies["a"].base.scorer.model.get_input_embeddings()
        embedding.register_forward_pre_hook(lambda _, args: fed.append(args[0][0].tolist()))
        return [Completion([*apart, tiny.EOS], [-5.0] * 3) for _ in jobs]

    monkeypatch.setattr(TransformersEngine, "sample", spell_apart)
    data = {"train": [Problem("ab?")], "batch_size": 1}
    _, run = tiny.fit(
        tmp_path, {"a": {"model": llama}}, steps=1, data=data, rollout={"max_sampler_gap": 99}
    )
    assert run.batches[0].episodes[0].turns[0].text == "ab"
    assert fed == [[*prompts[0], *apart]]
    assert joined in prompts[0]
    assert prompts[0].count(tiny.BOS) == 1


@pytest.mark.parametrize("method", [CoRL, TTRL, CoRewarding, RENT, Intuitor])
def test_labels_do_not_reach_a_label_free_method(pair, tmp_path, method):
    seen = set()

    class Watched(method):
        def score(self, episodes):
            seen.update(episode.problem.answer for episode in episodes)
            super().score(episodes)

    weights, runs = [], []
    for labels in ("010101", "110010", [None] * 6):
        train = [Problem(p.question, x) for p, x in zip(tiny.problems(), labels, strict=True)]
        module, run = tiny.fit(
            tmp_path / str(len(runs)),
            pair,
            method=Watched(5),
            task=tiny.FirstByte(),
            data={"train": train},
        )
        weights.append(module.state_dict())
        runs.append(run)
    assert seen == {None}
    assert min(runs[0].metric("train/a/grad_norm")) > 0
    assert runs[0].metric("train/a/accuracy") != runs[1].metric("train/a/accuracy")
    tiny.assert_identical(weights[0], weights[1])
    tiny.assert_identical(weights[0], weights[2])


def test_declared_statistics_come_from_the_whole_softmax(llama, adapter, tmp_path):
    policies = {"a": {"model": llama, "adapter": adapter}}
    _, run = tiny.fit(tmp_path, policies, steps=1, method=RENT(2), rollout={"top_p": 0.3})
    plain = tiny.plain_peft(llama, adapter)
    for turn in run.batches[0].episodes[0].turns:
        logp = tiny.plain_distribution(plain, turn.prompt_ids, turn.token_ids)
        assert turn.reward == pytest.approx((logp.exp() * logp).sum(-1).mean().item(), abs=1e-5)


class Relay(Method):
    """Two rounds, a group over several prompts, span rewards and a demonstration."""

    def rollout(self, problems, generate):
        drafts = generate([Request("a", p, n=2, role="drafter") for p in problems])
        episodes = [Episode(p, list(turns)) for p, turns in zip(problems, drafts, strict=True)]
        for episode in episodes:
            asked = [Request("b", episode.problem, prompt=f"Check {t.text}") for t in episode.turns]
            asked.append(Request("b", episode.problem, demonstration="Fine."))
            episode.turns += [turn for turns in generate(asked) for turn in turns]
        return episodes

    def score(self, episodes):
        for episode in episodes:
            for number, turn in enumerate(episode.turns):
                turn.trainable = turn.policy == "b"
                turn.spans = [Span(0, 1, float(number), baseline="opening")]


def test_a_method_of_several_rounds_needs_nothing_of_the_core(llama, tiny_model, tmp_path):
    policies = {"a": {"model": llama}, "b": {"model": tiny_model("gpt2")}}
    module, run = tiny.fit(tmp_path, policies, method=Relay())
    *_, challenge, demonstration = turns = run.batches[0].episodes[0].turns
    assert turns[1].text in challenge.prompt
    assert (demonstration.text, demonstration.token_ids[-1]) == ("Fine.", tiny.END)
    assert max(run.metric("train/b/sampler_gap")) < 1e-5
    moved = {k[0] for k, v in module.state_dict().items() if "lora_B" in k and torch.any(v)}
    assert moved == {"b"}


def test_labels_return_to_episodes_that_were_reworded_repeated_and_reordered(llama, tmp_path):
    class Shuffling(TTRL):
        def rollout(self, problems, generate):
            reworded = [replace(p, question=p.question + "!") for p in problems[::-1] * 2]
            return super().rollout([*reworded, Problem("My own?", id="same")], generate)

    train = [Problem(f"{n}?", str(n), id="same") for n in range(3)]
    data = {"train": train, "batch_size": 3, "shuffle": False}
    _, run = tiny.fit(tmp_path, {"a": llama}, steps=1, method=Shuffling(2), data=data)
    assert [e.problem.answer for e in run.batches[0].episodes] == [*"210210", None]


@pytest.mark.parametrize("resamples", [0, 1])
def test_a_kept_or_renamed_problem_gets_no_other_problems_label(llama, tmp_path, resamples):
    class Replaying(tiny.HighFirst):
        kept = ()

        def rollout(self, problems, generate):
            variant = replace(problems[0], question="9?", answer="9", id="new")
            asked, self.kept = [*self.kept, variant, *problems], problems
            return super().rollout(asked, generate)

    data = {"train": [Problem(f"{n}?", str(n), id="same") for n in range(8)]}
    options = {"method": Replaying(2, only="nobody"), "rollout": {"max_resample_times": resamples}}
    _, run = tiny.fit(tmp_path, {"a": llama}, data=data, **options)
    for episode in run.batches[1].episodes:
        assert f"user: {episode.problem.answer}?" in episode.turns[0].prompt
