// Which scene is shown, and what in it is chosen or found.

const byId = id => document.getElementById(id);
const camera = new Camera(byId("canvas"), byId("world"));
const actions = {choose, open: openInner};

// Each stage, and after it the rewrites that made it.
const steps = contents.stages.flatMap(stage => [
  {stage, scene: stage.scene},
  ...Object.entries(stage.rules).flatMap(([rule, firings]) => firings.scenes.map((scene, k) => ({stage, rule, k, scene}))),
]);
let position, trail, picture, matches = [];
const scene = () => contents.scenes[trail.at(-1).scene];
const unfolded = card => card.kind === "scope" ? contents.scenes[card.inner.inside].cards.flatMap(unfolded) : [card];
const nodeCount = scene => scene.cards.flatMap(unfolded).filter(card => card.formula).length;
const counted = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
const fit = () => camera.fit(extentOf(scene()));
const refill = (element, ...children) => { element.replaceChildren(); filled(element, {}, children); };

function listStages() {
  const now = steps[position];
  const row = (stage, rule, figure) => html("button", {
    class: rule ? "row rule" : "row",
    title: rule ?? stage.name,
    "aria-current": now.stage === stage && now.rule === rule,
    onclick: () => goTo(steps.findIndex(step => step.stage === stage && step.rule === rule)),
  }, html("span", {}, rule ?? stage.name), html("small", {}, figure));
  refill(byId("stages"), contents.stages.map(stage => [
    row(stage, undefined, counted(nodeCount(contents.scenes[stage.scene]), "node")),
    stage === now.stage && Object.entries(stage.rules).map(([rule, firings]) => row(stage, rule, `×${firings.count}`)),
  ]));
}

function goTo(step) {
  if (!steps[step]) return;
  const {stage, rule, k, scene} = steps[position = step];
  trail = [{scene, caption: rule ? `${stage.name}: ${rule}, ${k + 1} of ${stage.rules[rule].count}` : stage.name}];
  byId("back").disabled = step === 0;
  byId("forward").disabled = step === steps.length - 1;
  listStages();
  show();
}

function openInner(card, caption) {
  trail.push({scene: card.inner[caption], caption: card.kind === "scope" ? card.name : `${card.title}: ${caption}`});
  show();
}

function backTo(depth) {
  trail.length = depth + 1;
  show();
}

function show() {
  picture = draw(scene(), actions);
  refill(byId("world"), picture.element);
  refill(byId("trail"), trail.map(({caption}, depth) =>
    Object.assign(html("button", {onclick: () => backTo(depth)}, caption), {disabled: depth === trail.length - 1})));
  choose(null);
  search();
  fit();
}

function overview() {
  const {stage, rule} = steps[position], count = counted(nodeCount(scene()), "node");
  if (trail.length > 1) return [trail.at(-1).caption, count];
  if (!rule) return [contents.title, secondsIn(scene()) ? `${count}, ${duration(callSeconds)} a call` : count];
  const firings = stage.rules[rule], drawn = firings.scenes.length;
  return [rule, `Fired ${counted(firings.count, "time")} in this stage${drawn < firings.count ? `; the first ${drawn} are drawn` : ""}.`];
}

function choose(k, travels = false) {
  for (const box of picture.boxes) box.element.classList.toggle("chosen", box.card === k);
  for (const edge of picture.edges) edge.element.classList.toggle("near", edge.ends.includes(k));
  byId("panel").classList.toggle("wide", k !== null);
  refill(byId("panel"), k === null ? summary(scene(), ...overview(), actions) : details(scene(), k, actions));
  const places = picture.boxes.filter(box => box.card === k && !box.isElsewhere);
  const isHidden = camera.zoom < Camera.LEGIBLE || !places.some(box => camera.sees(box));
  if (places.length && (travels || isHidden)) camera.centre(places[0], Math.max(camera.zoom, 0.8));
}

function search() {
  const wanted = byId("search").value.toLowerCase(), cards = scene().cards;
  const text = card => [card.name, card.title, card.formula, card.types, card.origins].flat().join("\n").toLowerCase();
  matches = wanted ? [...cards.keys()].filter(k => [cards[k], ...unfolded(cards[k])].some(card => text(card).includes(wanted))) : [];
  const found = new Set(matches);
  for (const box of picture.boxes) box.element.classList.toggle("found", found.has(box.card));
  byId("matches").value = wanted && `${matches.length} found`;
}

function nextMatch() {
  if (!matches.length) return;
  choose(matches[0], true);
  matches.push(matches.shift());
}

const commands = {
  back: ["ArrowLeft", () => goTo(position - 1)],
  forward: ["ArrowRight", () => goTo(position + 1)],
  farther: ["-", () => camera.zoomBy(1 / 1.4)],
  nearer: ["+", () => camera.zoomBy(1.4)],
  fit: ["f", fit],
};
const keys = new Map([
  ...Object.values(commands),
  ["/", () => byId("search").focus()],
  ["Escape", () => trail.length > 1 ? backTo(trail.length - 2) : choose(null)],
]);
for (const [id, [, command]] of Object.entries(commands)) byId(id).onclick = command;
addEventListener("keydown", event => {
  if (event.target === byId("search")) return event.key === "Enter" && nextMatch();
  if (!keys.has(event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  keys.get(event.key)();
});
addEventListener("resize", fit);
byId("search").oninput = search;
byId("canvas").onclick = () => choose(null);
byId("stages").hidden = byId("steps").hidden = steps.length === 1;
goTo(steps.length - 1);
