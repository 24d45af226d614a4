// The answer, the comparison and the curves. page.py puts `data` before this.

const $ = id => document.getElementById(id);
const short = value => typeof value === "number" ? +value.toFixed(3) : JSON.stringify(value);

// Every text enters the page here, as a text node. Nothing is ever parsed as HTML.
function el(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const node = document.createElement(tag);
  node.className = classes.join(" ");
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}
const folded = (title, ...body) => el("details", el("summary.meta", title), body);

// A link to a place in the page. A notebook's frame has no address, so the browser cannot follow it.
function link(text, filters, kind = "a") {
  const onclick = event => { event.preventDefault(); goTo(filters); };
  return Object.assign(el(kind, text), {href: `#${new URLSearchParams(filters)}`, onclick});
}

// On a phone a row is a block, in which each cell shows its own heading.
function cellOf(content, heading) {
  const cell = Array.isArray(content)
    ? el("td.links", content.map(({text, row, show}) => [link(text, {at: "changes", row, show}, `a.${show}`), " "]))
    : el(heading === "verdict" ? `td.${content.split(" ")[0] || "none"}` : "td", content);
  cell.dataset.heading = heading;
  return cell;
}

function part({title, table, lead, text, warning}) {
  const [header, ...rows] = table ?? [];
  return [
    title && el("h3", title), lead && el("p", lead), text && el("p.meta", text), warning && el("p.warning", warning),
    table && el("div.wide", el("table", el("tr.headings", header.map(text => el("th", text))),
      rows.map(row => el("tr", row.map((text, n) => cellOf(text, header[n])))))),
  ];
}

function warningsOf(run) {
  const shown = run.warnings.map(text => el("p.warning", data.runs.length > 1 && `${run.name}: `, text));
  return shown.length > 3 ? [shown.slice(0, 2), folded(`${shown.length - 2} more warnings`, shown.slice(2))] : shown;
}

const COLORS = ["#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#7f7f7f", "#bcbd22", "#17becf"];
const LABELS = [...new Set(Object.values(data.plots).flatMap(Object.values).flatMap(Object.keys))];
// Plotly reads tags and entities in a label, and fills in %{...}.
const plain = text => text.replace(/[&<>%$]/g, mark => `&#${mark.charCodeAt(0)};`);

const heightOf = lines => 230 + 18 * Math.ceil(Object.keys(lines).length / 2);

function draw(node, lines) {
  const traces = Object.entries(lines).flatMap(([label, [x, y, low, high]]) => {
    const index = LABELS.indexOf(label), color = COLORS[index % 10], name = plain(label);
    const edge = {x, mode: "lines", line: {width: 0}, hoverinfo: "skip", showlegend: false, legendgroup: name};
    const band = [{...edge, y: low}, {...edge, y: high, fill: "tonexty", fillcolor: color + "26"}];
    const line = {
      x, y, name, legendgroup: name, showlegend: Boolean(label), mode: x.length < 30 ? "lines+markers" : "lines",
      line: {color, width: 2, dash: ["solid", "dash", "dot"][Math.floor(index / 10) % 3]},
      hovertemplate: "%{y:.4~g}",
    };
    return [...(low.some((value, n) => value !== high[n]) ? band : []), line];
  });
  const layout = {
    height: heightOf(lines), margin: {l: 48, r: 8, t: 8, b: 30},
    hovermode: "x unified", hoverlabel: {namelength: -1}, legend: {orientation: "h", y: -0.15, yanchor: "top"},
  };
  Plotly.newPlot(node, traces, layout, {displayModeBar: false, responsive: true});
}

// A panel is drawn as it comes into view, so that a long run's page opens at once.
const undrawn = new Map();
const watcher = new IntersectionObserver(entries => {
  for (const {target} of entries.filter(entry => entry.isIntersecting)) {
    watcher.unobserve(target);
    draw(target, undrawn.get(target));
  }
}, {rootMargin: "200px"});

function panel([title, lines]) {
  const node = el("div.plot");
  node.style.height = `${heightOf(lines)}px`;  // So that drawing it moves nothing below
  undrawn.set(node, lines);
  watcher.observe(node);
  return el("figure", el("figcaption", title), node);
}

$("answer").append(el("div", data.about.map((text, n) => el(n ? "p.meta" : "p", text)), data.answer.map(part)));
if (data.comparison.length) $("comparison").append(el("div", el("h2", "Comparison"), data.comparison.map(part)));
$("runs").append(el("div", data.runs.map(warningsOf),
  data.runs.map(run => run.recipe && folded(`the recipe of ${run.name}`, el("pre", run.recipe)))));

const allLines = Object.values(data.plots).flatMap(Object.values).flatMap(Object.values);
const hasBands = allLines.some(([, , low, high]) => low.some((value, n) => value !== high[n]));
if (allLines.length) $("plots").append(el("h2", "Curves"), el("p.meta", "Each shows a metric by step.",
  data.has_seeds ? " A line is the mean over an arm's seeds, and its band is their range." : hasBands && " A band is a 95% interval.",
  data.plots["Held out"] && data.plots.Training && " Held-out scores are decoded as the run's own validation was, and those of training are sampled."));
for (const [title, panels] of Object.entries(data.plots)) {
  const section = el("details", el("summary", el("h3", title)), el("div.panels", Object.entries(panels).map(panel)));
  $("plots").append(Object.assign(section, {open: title !== "Training" || !data.plots["Held out"]}));
}
