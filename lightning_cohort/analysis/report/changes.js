// "What changed": the held-out problems behind a row of the opening table, with their replies before and after.

const DIRECTIONS = ["gained", "lost"], FIRST_PROBLEMS = 4, MORE_PROBLEMS = 20;

function sideOf(side, title, row, team) {
  const verdict = row.is_graded ? (side.score ? "right" : "wrong") : `score ${short(side.score)}`;
  const tally = side.of > 1 && side.tally.some(([answer]) => answer !== null) && side.tally.map(([answer, count, correct], n) =>
    [n && ", ", el("bdi", answer ?? "no answer"), `${correct ? " (right)" : ""} × ${count}`]);
  const marksOf = turn => [turn.wins.includes(team) && "wins the vote", !turn.teams.includes(team) && "only the reply to this is scored"];
  const [first, ...others] = side.shown.map(turns =>
    el("div", turns.map(turn => card(turn, turn.prompt, marksOf(turn)))));
  return el("div.side", el("b", `${title}: ${verdict}`),
    tally && el("p.meta", `Its ${side.of} replies answer: `, tally, row.is_vote && side.is_tie && ". The vote is a tie."), first,
    others.length && folded(`${others.length} more of its ${side.of} ${side.unit}`, others),
    !others.length && side.of > 1 && el("p.meta", `That is one of its ${side.of} ${side.unit}.`));
}

function problemOf({item, kind, run}, row) {
  const facts = [
    el(`b.${kind.replace(/^(right|wrong)$/, "same")}`, row.words[kind]), item.label !== null && `label ${item.label}`,
    row.runs.length > 1 && `seed ${run.seed}`, `${run.team}, ${row.decoding}`, item.problem,
  ];
  const titles = ["Before training", `After step ${run.step}`];
  return el("div.episode", el("div.text.question", el("b", item.question)), el("div.meta", dotted(facts)),
    el("div.columns", item.sides.map((side, n) => sideOf(side, titles[n], row, run.team))));
}

function leftOut(run, kinds, row) {
  const missing = sum(kinds.map(kind => run.counts[kind] - run.shown[kind].length));
  if (!missing) return [];
  const seed = row.runs.length > 1 ? ` of seed ${run.seed}` : "", files = run.files.join(" and ");
  const reason = run.has_replies ? `to keep the page small. They are in ${files}.` : `since ${files} are missing or incomplete.`;
  return [el("p.meta", `The counts are whole, but the replies to ${missing} of these problems${seed} are left out, ${reason}`),
    kinds.filter(kind => run.left_out[kind]?.length).map(kind =>
      folded(`the ${run.left_out[kind].length} left out that ${row.words[kind]}`, el("pre", run.left_out[kind].join("\n"))))];
}

function showChanges(given) {
  choose("row", data.changes.map(row => [row.name, row.name]), given.get("row"));
  const row = data.changes[$("row").selectedIndex], seeds = row.runs.map(run => [`${run.seed}`, `${run.seed}`]);
  choose("seed", seeds.length > 1 ? [["", "all"], ...seeds] : [], given.get("seed"));
  const runs = row.runs.filter(run => ["", `${run.seed}`].includes($("seed").value));
  const show = Object.hasOwn(row.words, given.get("show")) ? given.get("show") : "";
  const kindsOf = choice => choice ? [choice] : DIRECTIONS;
  $("sum").textContent = row.text;
  $("kinds").replaceChildren(...["", ...Object.keys(row.words)].map(choice => {
    const count = sum(runs.flatMap(run => kindsOf(choice).map(kind => run.counts[kind])));
    const button = el(DIRECTIONS.includes(choice) ? `button.${choice}` : "button", `${count} ${row.words[choice] ?? "changed"}`);
    return Object.assign(button, {ariaPressed: choice === show, onclick: () => change("changes", {show: choice})});
  }));
  $("left-out").replaceChildren(el("div", runs.map(run => leftOut(run, kindsOf(show), row))));
  // The two directions take turns, so that neither buries the other.
  const waiting = runs.flatMap(run => kindsOf(show).flatMap(kind => run.shown[kind].map((item, rank) => ({item, kind, run, rank}))))
    .sort((a, b) => a.rank - b.rank);
  const add = count => {
    $("problems").append(...waiting.splice(0, count).map(each => problemOf(each, row)));
    $("changes-key").replaceChildren(...keyTo($("problems"), runs[0].glossary));
    const textContent = `Show ${Math.min(waiting.length, MORE_PROBLEMS)} more` + (waiting.length > MORE_PROBLEMS ? `, of ${waiting.length}` : "");
    Object.assign($("more"), {hidden: !waiting.length, textContent, onclick: () => add(MORE_PROBLEMS)});
  };
  $("problems").replaceChildren();
  add(show ? MORE_PROBLEMS : FIRST_PROBLEMS);
}

for (const id of ["row", "seed"]) $(id).onchange = () => change("changes", {[id]: $(id).value});
