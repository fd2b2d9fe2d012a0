// A scene as SVG. Text enters the page only as text nodes, never as markup.

const contents = JSON.parse(document.getElementById("contents").textContent);
const LINE = 18, PADDING = 12, PREVIEW_HEIGHT = 132, SHEET_MARGIN = 26;  // as in layout.py

function filled(element, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element[key] = value;
    else element.setAttribute(key, value);
  }
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}
const html = (name, attributes, ...children) => filled(document.createElement(name), attributes, children);
const svg = (name, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", name), attributes, children);

function duration(seconds) {
  const [scale, unit] = seconds >= 1 ? [1, "s"] : seconds >= 1e-3 ? [1e3, "ms"] : [1e6, "µs"];
  return `${Number((seconds * scale).toPrecision(seconds < 1e-6 ? 1 : 3))} ${unit}`;
}

const secondsIn = scene => scene.cards.reduce((sum, card) => sum + secondsOf(card), 0);
const secondsOf = card => card.seconds ?? 0;
const callSeconds = secondsIn(contents.scenes[contents.stages.at(-1).scene]);
const share = card => `${(100 * card.seconds / callSeconds).toFixed(card.seconds < callSeconds / 100 ? 1 : 0)}%`;

// `part(class, text)` makes the element for a target, a function's name or a number.
function highlighted(line, part) {
  const tokens = /(?<target>^[^=]+(?= = ))|(?<called>[A-Za-z_]\w*(?=\())|(?<number>(?<![\w#])\d[\d.]*(?:e[-+]?\d+)?)/g;
  const pieces = [];
  let end = 0;
  for (const match of line.matchAll(tokens)) {
    pieces.push(line.slice(end, match.index), part(Object.keys(match.groups).find(key => match.groups[key]), match[0]));
    end = match.index + match[0].length;
  }
  return [...pieces, line.slice(end)];
}

function extentOf(scene) {
  const far = (start, length) => Math.max(0, ...scene.sheets.map(sheet => sheet[start] + sheet[length]));
  const margin = scene.sheets[0]?.caption ? 2 * SHEET_MARGIN : 0;
  return {x: -margin, y: -margin, width: far("x", "width") + 2 * margin, height: far("y", "height") + 2 * margin};
}

function miniature(scene, place) {
  const {x, y, width, height} = extentOf(scene);
  return svg("svg", {...place, viewBox: [x, y, width, height].join(" ")}, scene.sheets.map(sheet =>
    svg("g", {transform: `translate(${sheet.x} ${sheet.y})`},
      svg("path", {d: sheet.edges.map(edge => edge[2]).join("")}),
      sheet.boxes.map(([k, , x, y, width, height]) => svg("rect", {x, y, width, height, class: scene.cards[k].kind})))));
}

function previews(card, cardWidth, open) {
  const graphs = Object.entries(card.inner ?? {}), step = (cardWidth - 2 * PADDING + 6) / graphs.length;
  return graphs.map(([caption, scene], k) => {
    const [x, y, width, height] = [PADDING + k * step, card.shown.length * LINE + 11, step - 6, PREVIEW_HEIGHT - 8];
    const onclick = event => { event.stopPropagation(); open(card, caption); };
    return svg("g", {class: "preview", onclick},
      svg("rect", {x, y, width, height}),
      miniature(contents.scenes[scene], {x: x + 6, y: y + 22, width: width - 12, height: height - 28}),
      svg("text", {x: x + 6, y: y + 15, class: "small"}, `⊞ ${caption}`));
  });
}

function drawTag(card) {
  return svg("text", {x: PADDING, y: 16.5},
    svg("tspan", {class: "target"}, card.name), svg("tspan", {class: "small"}, ` ${card.types[0]}`));
}

function drawCard(card, width, height, open) {
  const part = (kind, text) => svg("tspan", {class: kind}, text);
  const isScope = card.kind === "scope";
  return [
    svg("rect", {class: "stripe", x: 2.5, y: 5, width: 4, height: height - 10}),
    card.shown.map((line, k) => svg("text", {x: PADDING + 1, y: 19 + k * LINE}, isScope ? line : highlighted(line, part))),
    !isScope && previews(card, width, open),
    svg("text", {class: "small", x: PADDING + 1, y: height - 9}, card.footer),
    card.seconds && svg("text", {class: "figure", x: width - 8, y: height - 9}, `${duration(card.seconds)} ${share(card)}`),
  ];
}

// Returns the picture, and its boxes and edges with the cards that they stand for.
function draw(scene, {choose, open}) {
  const boxes = [], edges = [];
  const slowest = scene.cards.reduce((most, card) => Math.max(most, secondsOf(card)), 0);
  const sheets = scene.sheets.map(sheet => {
    const curves = sheet.edges.map(([tail, head, d]) => {
      edges.push({ends: [sheet.boxes[tail][0], sheet.boxes[head][0]], element: svg("path", {class: "edge", d})});
      return edges.at(-1).element;
    });
    const faces = sheet.boxes.map(([k, isTag, x, y, width, height]) => {
      const card = scene.cards[k], isElsewhere = isTag && "formula" in card;
      const element = svg("g", {class: `${isTag ? "tag" : "card"} ${card.kind}`, transform: `translate(${x} ${y})`},
        svg("rect", {class: "face", width, height}), isTag ? drawTag(card) : drawCard(card, width, height, open));
      element.classList.toggle("elsewhere", isElsewhere);
      element.classList.toggle("changed", !isTag && "is_changed" in card);
      if (slowest && !isTag) {
        element.classList.add("timed");
        element.style.setProperty("--warmth", `${Math.round(70 * secondsOf(card) / slowest)}%`);
      }
      element.onclick = event => {
        event.stopPropagation();
        if (card.kind === "scope" && !isElsewhere) open(card, "inside");
        else choose(k, isElsewhere);
      };
      boxes.push({card: k, isElsewhere, element, x: sheet.x + x, y: sheet.y + y, width, height});
      return element;
    });
    const frame = sheet.caption && [
      svg("rect", {class: "sheet", x: -SHEET_MARGIN, y: -SHEET_MARGIN, width: sheet.width + 2 * SHEET_MARGIN, height: sheet.height + 2 * SHEET_MARGIN}),
      svg("text", {class: "caption", x: 8 - SHEET_MARGIN, y: -8 - SHEET_MARGIN}, sheet.caption),
    ];
    return svg("g", {transform: `translate(${sheet.x} ${sheet.y})`}, frame, curves, faces);
  });
  const hasChanges = scene.cards.some(card => card.is_changed);
  return {element: svg("g", {class: hasChanges ? "has-changes" : ""}, sheets), boxes, edges};
}
