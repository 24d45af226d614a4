// The transcripts, and their filters. The filters are kept in the address, after its #.

function textOf(turn) {
  const letters = [...turn.text];  // Offsets count characters as Python does.
  const parts = [el("span.meta", turn.prefill)];
  let done = 0;
  for (const {start, end, kind, bits, reward} of turn.notes.statements ?? []) {
    const from = Math.max(start, done);
    const tone = kind === "fabricated" || bits < 0 ? ".loss" : bits > 0 ? ".gain" : "";
    parts.push(letters.slice(done, from).join(""), el("mark" + tone, letters.slice(from, end).join("")));
    parts.push(el("sup", `${kind}, ${bits.toFixed(2)} bits` + (reward === undefined ? "" : `, earns ${reward.toFixed(2)}`)));
    done = Math.max(done, end);
  }
  return el("div.text", parts, letters.slice(done).join(""));
}

function card(turn, episode) {
  const request = turn.notes.request;
  const facts = [
    turn.policy, turn.role, turn.group, turn.demonstration && "demonstration",
    turn.answer !== null && `answer ${turn.answer.slice(0, 40)}`,
    turn.correct !== null && (turn.correct ? "right" : "wrong"),
    turn.reward !== null && `reward ${short(turn.reward)}`, turn.truncated && "cut off",
    ...Object.entries(turn.rewards ?? {}).map(([name, value]) => `${name} ${short(value)}`),
    request && request.kind !== "none" && `request ${request.kind}, ${request.bits.toFixed(2)} bits`,
    request?.to && `goes to ${request.to}`, request?.leaves_pending && "leaves a request pending",
    request?.reward && `action earns ${request.reward.toFixed(2)}`,
    turn.notes.heard_by && `heard by ${turn.notes.heard_by.join(", ") || "no one"}`,
  ];
  const tone = turn.correct === null ? "" : turn.correct ? ".right" : ".wrong";
  return el("div.turn" + tone, el("div.meta", facts.filter(Boolean).join(" · ")),
    turn.tool_messages.map(line => el("div.text.meta", line)), textOf(turn),
    folded("prompt", el("pre", episode.prompts[turn.prompt])));
}

function duels(episode, shown) {
  const pairs = episode.turns.filter(t => t.parent !== null).map(t => [episode.turns[t.parent], t]);
  return pairs.filter(pair => pair.some(shown)).map(pair => el("div.columns", pair.map(t => card(t, episode))));
}

function discussion(episode, shown, isFiltered) {
  const groups = Map.groupBy(episode.turns.filter(shown), t => t.role + t.group);
  return [...groups.values()].map(turns => {
    const cards = turns.map(t => card(t, episode));
    if (isFiltered || cards.length === 1) return cards;
    return [cards[0], folded(`${cards.length - 1} other candidates`, cards.slice(1))];
  });
}

function sideBySide(episode, shown) {
  const {votes, targets} = episode.episode_notes;
  return el("div.columns", [...Map.groupBy(episode.turns.filter(shown), t => t.policy)].map(([name, turns]) =>
    el("div", el("b", name),
      votes && el("span.vote", ` votes ${votes[name] ?? "nothing"}, and is taught ${targets[name] ?? "nothing"}`),
      turns.map(t => card(t, episode)))));
}

function showEpisodes() {
  const run = data.runs[$("run").selectedIndex], file = run.transcripts[$("step").value];
  const policy = $("policy").value, low = $("low").valueAsNumber, high = $("high").valueAsNumber;
  const byReward = !isNaN(low) || !isNaN(high);
  const shown = t => (!policy || t.policy === policy) &&
    (!byReward || (t.reward !== null && !(t.reward < low) && !(t.reward > high)));
  const episodes = (file?.episodes ?? []).filter(episode => episode.turns.some(shown));
  $("count").textContent = `${episodes.length} problems match. The page holds ${file?.episodes.length ?? 0} of ` +
    `this step's ${file?.of ?? 0}, and ${Object.keys(run.transcripts).length} of the run's ${run.files} transcript files.`;
  $("episodes").replaceChildren(...episodes.map(episode => {
    const {votes, targets, ...notes} = episode.episode_notes;
    const has = test => episode.turns.some(test);
    const view = has(t => t.parent !== null) ? duels : has(t => t.role === "message") ? discussion : sideBySide;
    const facts = [episode.problem, `label ${episode.label ?? "unknown"}`,
      ...Object.entries(notes).map(([key, value]) => `${key} ${short(value)}`)];
    return el("div.episode", el("div.text", el("b", episode.question)), el("div.meta", facts.join(" · ")),
      view(episode, shown, byReward));
  }));
}

function fillChoices() {
  const {transcripts} = data.runs[$("run").selectedIndex];
  const turns = Object.values(transcripts).flatMap(file => file.episodes.flatMap(episode => episode.turns));
  $("step").replaceChildren(...Object.keys(transcripts).map(name => new Option(name.replace(/-0*(?=\d+$)/, " "), name)));
  $("policy").replaceChildren(new Option("all", ""), ...[...new Set(turns.map(t => t.policy))].map(name => new Option(name, name)));
}

const FILTERS = ["run", "step", "policy", "low", "high"];

// A value that this run lacks, such as another run's step, gives way to the first choice.
function applyFilters(given) {
  for (const id of FILTERS) {
    $(id).value = given.get(id) ?? "";
    if ($(id).selectedIndex < 0) $(id).selectedIndex = 0;
    if (id === "run") fillChoices();
  }
  showEpisodes();
}

function changeFilters(given) {
  try {
    if (`#${given}` !== (location.hash || "#")) history.pushState(null, "", `#${given}`);
  } catch {}  // A notebook's frame has no address.
  applyFilters(given);
}

const inAddress = () => new URLSearchParams(location.hash.slice(1));
const onPage = () => new URLSearchParams(FILTERS.map(id => [id, $(id).value]).filter(([, value]) => value));
$("run").append(...data.runs.map(run => new Option(run.name, run.name)));
for (const id of FILTERS) $(id).onchange = () => changeFilters(onPage());
for (const id of ["low", "high"]) $(id).oninput = showEpisodes;
$("clear").onclick = () => changeFilters(new URLSearchParams());
onpopstate = () => applyFilters(inAddress());
applyFilters(inAddress());
