// The transcripts of one step, and their filters.

const MARKS = {
  "above its group's mean": "a group is the replies that training compares with each other. It favours those whose reward is above the mean, " +
    "whether or not they are right, and none if the rewards are all equal",
};
const groupOf = turn => JSON.stringify([turn.policy, turn.role, turn.group]);

function rewardMarks(turn, episode) {
  const group = episode.turns.filter(t => groupOf(t) === groupOf(turn) && t.reward !== null && !t.demonstration && t.trainable !== false);
  // Where parts of a reply have rewards of their own, training compares those, and not the sums.
  if (!group.includes(turn) || group.some(t => t.has_spans)) return [];
  const isAhead = turn.reward > sum(group.map(t => t.reward)) / group.length + 1e-9;
  return [isAhead && el("span.favoured", "above its group's mean")];
}

const teamMarks = turn => {
  const teams = turn.teams.filter(team => team !== turn.policy).map(team => team.replace(/(.*)\/sampled$/, "the samples of $1"));
  return [teams.length && `counts for ${inARow(teams)}`, turn.wins.length && "wins the vote"];
};

function duels({turns}, shown, cardOf) {
  const pairs = turns.filter(t => t.parent !== null).map(t => [turns[t.parent], t]);
  const alone = turns.filter(t => !pairs.some(pair => pair.includes(t))).map(t => [t]);
  return [...pairs, ...alone].filter(pair => pair.some(shown)).map(pair => el("div.columns", pair.map(cardOf)));
}

function discussion(episode, shown, cardOf, isFlat) {
  const groups = Map.groupBy(episode.turns.filter(shown), (t, n) => isFlat ? n : t.role + t.group);
  return [...groups.values()].map(turns => {
    const [first, ...others] = turns.map(cardOf);
    return [first, others.length && folded(counted(others.length, "other candidate"), others)];
  });
}

// What a policy's own replies vote for, and whose vote they are rewarded for matching.
function voteOf(name, {votes, targets, teachers}) {
  if (votes?.[name] === undefined || targets?.[name] === undefined) return null;
  const voters = teachers?.[name], isOwn = voters?.length === 1 && voters[0] === name;
  const named = voters?.map(voter => voter.replace(/(.*)\.ema$/, "$& (the moving average of $1)"));
  const whose = voters && (isOwn ? "its own vote" : `the ${voters.length > 1 ? "pooled " : ""}vote of ${inARow(named)}`);
  const target = targets[name] === null
    ? `It has no target${whose ? `, since ${whose} had no clear winner` : ""}.`
    : ["Its target is ", el("bdi", `${targets[name]}`), whose && `, ${whose}`, "."];
  return el("span.vote", votes[name] === null ? " abstains" : [" votes ", el("bdi", `${votes[name]}`)], ". ", target);
}

function sideBySide(episode, shown, cardOf) {
  return el("div.columns", [...Map.groupBy(episode.turns.filter(shown), t => t.policy)].map(([name, turns]) =>
    el("div", el("b", name), voteOf(name, episode.episode_notes), turns.map(cardOf))));
}

function showTranscripts(given) {
  const runs = data.runs.filter(run => run.files);
  choose("run", runs.map(run => [run.name, run.name]), given.get("run"));
  const run = runs[$("run").selectedIndex], files = Object.entries(run.transcripts);
  choose("step", files.map(([id, file]) => [id, file.name]), given.get("step"));
  $("step").parentNode.hidden = false;
  const policies = new Set(files.flatMap(([, file]) => file.episodes.flatMap(episode => episode.turns.map(t => t.policy))));
  choose("policy", policies.size > 1 ? [["", "all"], ...[...policies].map(name => [name, name])] : [], given.get("policy"));
  // A box that is being typed in may hold half a number, such as "-", which its value hides.
  for (const id of ["low", "high"]) if ($(id).value !== (given.get(id) ?? "")) $(id).value = given.get(id) ?? "";

  const file = run.transcripts[$("step").value], policy = $("policy").value;
  const low = $("low").valueAsNumber, high = $("high").valueAsNumber, byReward = !isNaN(low) || !isNaN(high);
  const shown = t => (!policy || t.policy === policy) &&
    (!byReward || (t.reward !== null && !(t.reward < low) && !(t.reward > high)));
  const episodes = file.episodes.filter(episode => episode.turns.some(shown));
  $("count").textContent = [
    policy || byReward ? `The filters match ${episodes.length} of ${counted(file.episodes.length, "problem")}.` : `${counted(episodes.length, "problem")}.`,
    file.episodes.length < file.of && `To stay small, the page holds only the first ${file.episodes.length} of this step's ${file.of}.`,
    files.length < run.files && `It holds ${files.length} of the run's ${run.files} transcript files.`,
  ].filter(Boolean).join(" ");
  $("episodes").replaceChildren(...episodes.map(episode => {
    const {votes, targets, teachers, ...notes} = episode.episode_notes;
    const has = test => episode.turns.some(test);
    const view = has(t => t.parent !== null) ? duels : has(t => t.role === "message") ? discussion : sideBySide;
    const cardOf = t => card(t, episode.prompts[t.prompt], file.is_training ? rewardMarks(t, episode) : teamMarks(t), votes !== undefined);
    const facts = [episode.label !== null && `label ${episode.label}`, ...Object.entries(notes).map(([key, value]) => `${key} ${short(value)}`)];
    return el("div.episode", el("div.text.question", el("b", episode.question)),
      el("div.meta", dotted([episode.problem, facts.some(Boolean) && el("span.facts", dotted(facts))])),
      view(episode, shown, cardOf, byReward || !file.is_training));
  }));
  $("key").replaceChildren(...keyTo($("episodes"), {...MARKS, ...run.glossary}));
}

const TRANSCRIPT_FILTERS = ["run", "step", "policy", "low", "high"];
for (const id of ["run", "step", "policy"]) $(id).onchange = () => change("transcripts", {[id]: $(id).value});
for (const id of ["low", "high"]) $(id).oninput = () => change("transcripts", {[id]: $(id).value}, id);
$("clear").onclick = () => change("transcripts", Object.fromEntries(TRANSCRIPT_FILTERS.map(id => [id, ""])));
