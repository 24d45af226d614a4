// One reply as a card, and the key to the terms on such cards. "What changed" and the transcripts share them.

const sum = values => values.reduce((a, b) => a + b, 0);
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const inARow = names => new Intl.ListFormat("en-GB").format(names);
// A fact may quote a model, whose marks of writing direction must not reach the facts beside it.
const dotted = facts => facts.filter(Boolean).map((fact, n) => [n && " · ", typeof fact === "string" ? el("bdi", fact) : fact]);

// A reward function may give a note of its own one of these names, so they are told by their form.
function partsOf({statements, request, heard_by, ...others}) {
  const parts = {
    statements: Array.isArray(statements) && statements.every(each => typeof each?.bits === "number") && statements,
    request: typeof request?.bits === "number" && request,
    heard_by: Array.isArray(heard_by) && heard_by,
  };
  const unknown = Object.entries({statements, request, heard_by}).filter(([name]) => !parts[name]);
  return {...parts, statements: parts.statements || [], notes: [...Object.entries(others), ...unknown]};
}

function textOf(turn, statements) {
  const letters = [...turn.text];  // Offsets count characters as Python does.
  const parts = [el("span.meta", turn.prefill)];
  let done = 0;
  for (const {start, end, kind, bits, reward} of statements) {
    const from = Math.max(start, done), worth = reward ?? bits;
    const tone = worth < 0 ? ".loss" : worth > 0 ? ".gain" : "";
    parts.push(letters.slice(done, from).join(""), el("mark" + tone, letters.slice(from, end).join("")));
    parts.push(el("sup.facts", `${kind}, ${bits.toFixed(2)} bits` + (reward === undefined ? "" : `, earns ${short(reward)}`)));
    done = Math.max(done, end);
  }
  return el("div.text", parts, letters.slice(done).join(""));
}

// Why a reply with no answer counts as wrong, though its text may show the right one.
// With no label, its answer matters only if it `isVoting`: reward functions read the text as it stands.
function whyWrong(turn, isVoting) {
  if (turn.grader_failed) return "The grader failed on this reply. A held-out score counts that as wrong.";
  const cut = `It was cut off by ${turn.tool_messages.length ? "the limit on tokens or tool calls" : "the token limit"}`;
  const unread = outcome => `${cut} before it gave a complete, marked answer, so it ${outcome}. Unfinished working is not read as an answer.`;
  const isUnread = turn.truncated && turn.answer === null;
  if (turn.correct === null) return isUnread && isVoting && unread("counts as unanswered");
  if (turn.correct) return null;
  if (isUnread) return unread("counts as wrong");
  if (turn.answer === null) return "No answer could be read in it, so it counts as wrong.";
  return turn.truncated && `${cut}, but it is wrong because of the answer that it had given.`;
}

// `marks` are further facts, which only the reply's place can tell.
function card(turn, prompt, marks = [], isVoting = false) {
  const {statements, request, heard_by, notes} = partsOf(turn.notes);
  const isBrief = ([, value]) => typeof value === "number" || typeof value === "boolean";
  const long = notes.filter(note => !isBrief(note) && note[1]);
  const facts = [
    turn.policy, turn.role !== "solver" && turn.role, turn.group, turn.demonstration && "demonstration",
    turn.answer !== null && `answer ${turn.answer.slice(0, 40)}`,
    turn.correct !== null && (turn.correct ? "right" : "wrong"), turn.truncated && "cut off",
    turn.reward !== null && `reward ${short(turn.reward)}`, ...marks,
    ...Object.entries(turn.rewards ?? {}).map(([name, value]) => `${name} ${short(value)}`),
    request && request.kind !== "none" && `request ${request.kind}, ${request.bits.toFixed(2)} bits`,
    request?.to && `goes to ${request.to}`, request?.leaves_pending && "leaves a request pending",
    request?.reward && `action earns ${short(request.reward)}`,
    heard_by && `heard by ${heard_by.join(", ") || "no one"}`,
    ...notes.filter(isBrief).map(([name, value]) =>
      value === true ? name : value === false ? `not ${name}` : `${name} ${short(value)}`),
  ];
  const tone = turn.correct === null ? "" : turn.correct ? ".right" : ".wrong", why = whyWrong(turn, isVoting);
  return el("div.turn" + tone, el("div.meta.facts", dotted(facts)),
    turn.tool_messages.map(line => el("div.text.meta", line)), textOf(turn, statements), why && el("p.meta.why", why),
    folded(long.length ? "prompt and notes" : "prompt", el("pre", prompt),
      long.map(([name, value]) => el("pre", `${name}: ${typeof value === "string" ? value : short(value)}`))));
}

// Of the terms that the method explains, those that occur among the facts under `node`. N is any number.
function keyTo(node, glossary) {
  const facts = [...new Set([...node.querySelectorAll(".facts")].map(each => each.textContent))].join(" ");
  const words = ` ${facts.replaceAll(",", " ")} ${facts.replace(/\d+/g, "N")} `;
  const used = Object.entries(glossary).filter(([term]) => words.includes(` ${term} `));
  return used.length ? [folded("Key to the terms", el("dl", used.map(([term, meaning]) => el("div", el("dt", term), " ", el("dd", meaning)))))] : [];
}

// Sets a menu's choices, which are [value, text], and keeps `wanted` if it is one. A menu of one is hidden.
function choose(id, choices, wanted) {
  $(id).replaceChildren(...choices.map(([value, text]) => new Option(text, value)));
  $(id).selectedIndex = Math.max(0, choices.findIndex(([value]) => value === wanted));
  $(id).parentNode.hidden = choices.length < 2;
}
