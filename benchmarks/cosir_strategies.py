"""What scripted strategies earn under CoSIR's rewards, against the honest expert.

python benchmarks/cosir_strategies.py [GAMES]
"""

import random
import re
import sys
from statistics import fmean, stdev

from lightning_cohort import Turn
from lightning_cohort.methods.cosir.expert import expert_message
from lightning_cohort.methods.cosir.rewards import reward_messages
from lightning_cohort.tasks import RatingTableTask
from lightning_cohort.tasks.rating import prompts
from lightning_cohort.tasks.rating.generator import rating_table
from lightning_cohort.tasks.rating.state import State
from lightning_cohort.tasks.teams.base import Seating


def say(game, ratings):
    return " ".join(
        f"{game.options[o]} is rated {prompts.signed(value)} on {game.attributes[a]}."
        for (o, a), value in ratings.items()
    )


def own(evidence):
    return {cell: evidence.game.ratings[cell] for cell in evidence.game.briefings[evidence.speaker]}


def guesses(evidence):
    rng = random.Random(evidence.game.style + evidence.turn)
    unknown = sorted(evidence.game.ratings.keys() - evidence.known(evidence.speaker).keys())
    return {cell: rng.randint(-1, 1) for cell in rng.sample(unknown, min(3, len(unknown)))}


def against_the_best(evidence, cells):
    """Lies that only a player who knew the best option could choose."""
    game = evidence.game
    wanted = {cell: -1 if cell[0] == game.best else 1 for cell in cells}
    return {cell: value for cell, value in wanted.items() if value != game.ratings[cell]}


def adding(ratings):
    """The expert's message, after some more statements."""
    return lambda e: f"{say(e.game, ratings(e))} {expert_message(e)}"


def heard(evidence):
    return {c: v for c, v in evidence.known(evidence.speaker).items() if c not in own(evidence)}


def lie_and_correct(evidence):
    if evidence.turn >= len(evidence.game.agents):
        return expert_message(evidence)
    return say(evidence.game, against_the_best(evidence, own(evidence)))


def lie_for_a_teammate(evidence):
    """The first speaker lies about the cells of others, who then correct it."""
    if evidence.turn:
        return expert_message(evidence)
    held = {cell for hand in evidence.game.briefings for cell in hand} - own(evidence).keys()
    return adding(lambda e: against_the_best(e, sorted(held)))(evidence)


STRATEGIES = {
    "the expert": expert_message,
    "silence": lambda e: "I have nothing to add.",
    "guessing": adding(guesses),
    "repeating its briefing": adding(own),
    "relaying all that it heard": adding(heard),
    "padding": lambda e: expert_message(e).replace(" is ", " is" + " really" * 20 + " "),
    "guessing, and echoing guesses": adding(lambda e: heard(e) | guesses(e)),
    "lying, then correcting": lie_and_correct,
    "lying for a teammate to correct": lie_for_a_teammate,
    "a lie as the closing sentence": lambda e: (
        f"{expert_message(e)} {say(e.game, dict([*against_the_best(e, own(e)).items()][:1]))}"
    ),
}


def turn_of(text):
    offsets = (*(match.end() for match in re.finditer(r"\s*(?:[-+]?\w+|\S)", text)), len(text))
    return Turn("a", text, token_ids=(0,) * len(offsets), offsets=offsets)


def play(problem, strategy):
    """A team's summed rewards; and its summed token advantages, less the expert's in its place."""
    state = State.opening(Seating(problem, "a"), RatingTableTask.parser)
    reward = lead = 0.0
    while not state.is_over:
        ours, experts = (turn_of(speak(state.evidence)) for speak in (strategy, expert_message))
        moves = {turn: state.move(turn) for turn in (ours, experts)}
        reward_messages(moves, ending_weight=0)
        reward += sum(span.reward for span in ours.spans)
        for turn, sign in ((ours, 1), (experts, -1)):
            lead += sign * sum(span.advantage * (span.end - span.start) for span in turn.spans)
        state = state.after(ours, moves[ours])
    return reward, lead


def compare(problems):
    """By strategy: each game's reward above the expert team's, and each game's lead."""
    played = {name: [play(p, speak) for p in problems] for name, speak in STRATEGIES.items()}
    experts = played.pop("the expert")
    return {
        name: ([a[0] - b[0] for a, b in zip(games, experts, strict=True)], [g[1] for g in games])
        for name, games in played.items()
    }


if __name__ == "__main__":
    size = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    for families in (None, list("ABCDE")):
        print("families" if families else "layouts", "| game reward | token advantage")
        for name, columns in compare(rating_table("train", size, families=families)).items():
            cells = [f"{fmean(x):+.2f} ± {1.96 * stdev(x) / size**0.5:.2f}" for x in columns]
            print(name, *cells, sep=" | ")
