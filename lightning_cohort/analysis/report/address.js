// The filters of both lists are kept in the address, after its #. There `at` names the section to land on.

const SECTIONS = {
  comparison: {title: "Comparison", exists: data.comparison.length},
  changes: {title: "What changed", exists: data.changes.length, filters: ["row", "seed", "show"], show: showChanges},
  plots: {title: "Curves", exists: allLines.length},
  transcripts: {title: "Transcripts", exists: data.runs.some(run => run.files), filters: TRANSCRIPT_FILTERS, show: showTranscripts},
};
const present = Object.entries(SECTIONS).filter(([, section]) => section.exists);
let filters, typedIn;

// The keystrokes in one box, named by `box`, make one entry of the history.
function change(at, changed, box) {
  const next = new URLSearchParams(Object.entries({...Object.fromEntries(filters), ...changed, at}).filter(([, value]) => value));
  try {
    if (`${next}` !== `${filters}`) history[box && box === typedIn ? "replaceState" : "pushState"](null, "", `#${next}`);
  } catch {}  // A notebook's frame has no address.
  [filters, typedIn] = [next, box];
  if (Object.keys(changed).length) SECTIONS[at].show(filters);
}

function goTo({at, ...changed}) {
  change(at, changed.row ? {seed: "", ...changed} : changed);
  $(at).scrollIntoView();
}

function followAddress() {
  [filters, typedIn] = [new URLSearchParams(location.hash.slice(1)), undefined];
  for (const [, section] of present) section.show?.(filters);
  const named = present.find(([id]) => id === filters.get("at"));
  const [id] = named ?? present.findLast(([, section]) => section.filters?.some(name => filters.has(name))) ?? [];
  if (id) $(id).scrollIntoView();
}

for (const [id, section] of Object.entries(SECTIONS)) $(id).hidden = !section.exists;
$("contents").append(...present.map(([at, {title}]) => link(title, {at})));
onpopstate = followAddress;
followAddress();
