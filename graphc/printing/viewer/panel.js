// What stands beside the picture: a card's details, or the scene's summary.

const KINDS = {
  input: "input", shared: "shared variable", constant: "constant", value: "value", elementwise: "elementwise or reduction",
  fused: "fused", product: "product", control: "loop or branch", view: "view", other: "other op", result: "result", scope: "scope",
};
const MOST_LISTED = 12;
let listingCaption = "Kernel";

const section = (heading, ...parts) => parts.flat().some(Boolean) && [html("h3", {}, heading), parts];
const code = lines => html("pre", {}, lines.map(line => [highlighted(line, (kind, text) => html("span", {class: kind}, text)), "\n"]));

function listings(card) {
  const text = html("pre", {class: "listing"}), captions = Object.keys(card.listings);
  const show = caption => {
    text.textContent = contents.texts[card.listings[caption]];
    for (const tab of tabs) tab.setAttribute("aria-pressed", tab.textContent === caption);
  };
  const tabs = captions.map(caption => html("button", {onclick: () => show(listingCaption = caption)}, caption));
  show(captions.includes(listingCaption) ? listingCaption : captions[0]);
  return [html("div", {class: "chips"}, tabs), text];
}

function origin(line) {
  const [, place = line, source] = line.match(/^(.*?:\d+): (.*)$/s) ?? [];
  return [html("p", {title: place}, html("small", {}, place.split(/[\\/]/).at(-1))), source && html("pre", {}, source)];
}

function details(scene, k, {choose, open}) {
  const card = scene.cards[k];
  const links = indices => indices.length > 0 && html("div", {class: "chips"},
    indices.map(j => html("button", {onclick: () => choose(j, true)}, scene.cards[j].name)));
  return [
    html("h2", {}, card.name, " ", html("small", {}, card.title ?? KINDS[card.kind])),
    card.formula && code(card.formula),
    html("p", {}, [card.types.join(", "), ...card.notes ?? []].join(" · ")),
    card.seconds && html("p", {}, `${duration(card.seconds)} a call, ${share(card)} of the time`),
    card.inner && html("div", {class: "chips"}, Object.keys(card.inner).map(caption =>
      html("button", {onclick: () => open(card, caption)}, `Open: ${caption}`))),
    section("Written at", (card.origins ?? []).map(origin)),
    section("Reads", links(card.reads ?? [])),
    section("Read by", links([...scene.cards.keys()].filter(j => scene.cards[j].reads?.includes(k)))),
    section("Runs as", card.listings && listings(card)),
  ];
}

function summary(scene, heading, remark, {choose}) {
  const cards = [...scene.cards.entries()];
  const row = ([k, card], figure, bar) =>
    html("button", {class: "row", style: `--bar: ${bar}%`, onclick: () => choose(k, true)}, html("span", {}, card.formula.at(-1)), figure);
  const slowest = cards.filter(([, card]) => card.seconds).sort((a, b) => b[1].seconds - a[1].seconds).slice(0, MOST_LISTED);
  const changed = cards.filter(([, card]) => card.is_changed), kinds = new Set(scene.cards.map(card => card.kind));
  return [
    html("h2", {}, heading),
    html("p", {}, remark),
    section("Slowest", slowest.map(entry => row(entry, share(entry[1]), 100 * entry[1].seconds / slowest[0][1].seconds))),
    section("New or changed", changed.slice(0, MOST_LISTED).map(entry => row(entry, "", 0)),
      changed.length > MOST_LISTED && html("small", {}, `and ${changed.length - MOST_LISTED} more`)),
    section("Key", html("div", {class: "chips"},
      Object.keys(KINDS).filter(kind => kinds.has(kind)).map(kind => html("span", {class: `key ${kind}`}, KINDS[kind])))),
    html("p", {}, html("small", {}, "Click a scope to open it, and a card for its line and its code. Drag to pan, scroll to zoom.")),
  ];
}
