"use strict";
const byId = id => document.getElementById(id);
const {texts, responses, coverage: recordedCoverage} = JSON.parse(byId("record").textContent);
const [slider, counter, details] = ["coverage", "status", "details"].map(byId);
const BLUE = "31,119,200", ORANGE = "235,130,20", GREY = "110,119,129";
const OPEN_TOKENS = 20000, BLOCK_TOKENS = 1000, MOST_POINTS = 4000;
const largest = key => responses.reduce((most, r) => r[key].reduce((m, v) => Math.max(m, Math.abs(v)), most), 0) || 1;
const [largestScore, largestKl, largestA, largestB] = ["score", "kl", "a", "b"].map(largest);
const totalTokens = responses.reduce((sum, r) => sum + r.ids.length, 0);
const conflicts = responses.flatMap(response => response.a.flatMap((a, index) => a < 0 ? [{response, index}] : []));
let coverage = recordedCoverage;  // a fraction, so that the floor is the one that training takes
let described = null, pinned = null;  // spans

function element(tag, parent, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function isTaught(response, index) {
  return response.rank[index] >= 0 && response.rank[index] < response.quota;
}

function shade(response, index) {
  const score = response.score[index], strength = share => (0.15 + 0.5 * Math.cbrt(Math.abs(share))).toFixed(2);
  if (!score) return `rgba(${GREY},${0.7 * strength(response.kl[index] / largestKl)})`;
  return `rgba(${response.a[index] < 0 ? ORANGE : score > 0 ? BLUE : GREY},${strength(score / largestScore)})`;
}

function renderTokens(response) {
  let block;
  response.spans ??= response.ids.map((id, index) => {
    // The browser lays out only the blocks in view. They end at a line break where one comes soon enough.
    const afterBreak = index && texts[response.ids[index - 1]].endsWith("\n");
    if (!block || block.childNodes.length >= BLOCK_TOKENS * (afterBreak ? 0.2 : 1)) block = element("div", response.box, {className: "block"});
    // A line break has no width, so it gets a sign that can be coloured and pointed at.
    const textContent = texts[id].replaceAll("\n", "↵\n") || "·";
    const span = element("span", block, {textContent, tabIndex: index ? -1 : 0, response, index});
    span.className = "token" + (response.a[index] < 0 ? " conflict" : "") + (response.valid[index] ? "" : " context");
    span.style.setProperty("--shade", shade(response, index));
    span.classList.toggle("dropped", !isTaught(response, index));
    return span;
  });
}

function renderResponses() {
  let opened = 0;
  document.querySelectorAll(".response").forEach((fold, number) => {
    const response = Object.assign(responses[number], {number, fold, box: fold.querySelector(".tokens")});
    fold.open = opened < OPEN_TOKENS;
    opened += response.ids.length;
    if (fold.open) renderTokens(response);
    fold.addEventListener("toggle", () => renderTokens(response));
  });
}

function describe(span) {
  const {response, index} = described = span, rank = response.rank[index];
  const quoted = id => JSON.stringify(texts[id]);
  const likeliest = side => response[`${side}_ids`][index].map((id, place) => `${quoted(id)}\u00a0${response[`${side}_probs`][index][place].toFixed(2)}`).join("  ");
  const nothingShown = "nothingShown" in response.box.dataset;
  const state = !response.valid[index] ? "context only"
    : rank < 0 ? "never taught"
    : `${isTaught(response, index) ? "taught" : "not taught"}, rank ${rank + 1} of ${response.pool_size}`;
  details.textContent = [
    `${quoted(response.ids[index])} ${state}${span === pinned ? " (pinned)" : ""}`,
    ["score", "a", "b", "KL"].map(name => `${name}\u00a0${response[name.toLowerCase()][index]}`).join("  "),
    `student: ${likeliest("student")}`,
    `teacher: ${nothingShown ? "had nothing to be shown" : likeliest("teacher")}`,
  ].join("\n");
}

function pin(span) {
  pinned?.classList.remove("pinned");
  pinned = span;
  span?.classList.add("pinned");
  const place = conflicts.findIndex(({response, index}) => response === span?.response && index === span.index);
  byId("conflicts").textContent = place < 0 ? `${conflicts.length} conflict${conflicts.length === 1 ? "" : "s"}` : `${place + 1} of ${conflicts.length}`;
  if (span ?? described) describe(span ?? described);
}

// `direction` is 1 or -1. It goes on from the pinned token, and round at the ends.
function stepToConflict(direction) {
  const inOrder = direction > 0 ? conflicts : [...conflicts].reverse();
  const isBeyond = ({response, index}) => direction * (response.number - pinned.response.number || index - pinned.index) > 0;
  const {response, index} = (pinned && inOrder.find(isBeyond)) || inOrder[0];
  response.fold.open = true;
  renderTokens(response);
  pin(response.spans[index]);
  pinned.scrollIntoView({block: "center"});
}

function listen() {
  const list = byId("responses");
  list.addEventListener("mouseover", ({target}) => target.response && !pinned && describe(target));
  list.addEventListener("click", ({target}) => target.response && pin(target === pinned ? null : target));
  list.addEventListener("focusin", ({target}) => target.response && target.matches(":focus-visible") && pin(target));
  document.addEventListener("keydown", ({target, key}) => {
    if (key === "Escape") pin(null);
    const from = target === slider ? null : pinned ?? target;
    const next = from?.response?.spans[from.index + {ArrowLeft: -1, ArrowRight: 1}[key]];
    if (!next) return;
    next.focus();
    pin(next);
  });
  byId("previous").addEventListener("click", () => stepToConflict(-1));
  byId("next").addEventListener("click", () => stepToConflict(1));
  slider.addEventListener("input", () => { coverage = [slider.valueAsNumber, 100]; update(); });
}

function canvas(id) {
  const context = byId(id).getContext("2d"), {width, height} = context.canvas;
  context.clearRect(0, 0, width, height);
  context.font = "22px system-ui, sans-serif";
  const label = (text, x, y, textAlign) => Object.assign(context, {textAlign, fillStyle: "#57606a"}).fillText(text, x, y);
  context.fillStyle = "#8c959f";
  context.fillRect(0, height - 30, width, 1);
  return {context, width, floor: height - 30, label};
}

function drawPlane() {
  const {context, width, floor, label} = canvas("plane"), stride = Math.ceil(totalTokens / MOST_POINTS);
  const root = (value, most) => Math.sign(value) * Math.sqrt(Math.abs(value) / most);
  context.fillRect(width / 2, 0, 1, floor);
  for (const response of responses) {
    for (let index = 0; index < response.ids.length; index += stride) {
      if (!response.valid[index]) continue;
      const x = (1 + 0.97 * root(response.a[index], largestA)) * width / 2, y = (1 - 0.97 * root(response.b[index], largestB)) * floor;
      context.fillStyle = context.strokeStyle = `rgba(${response.a[index] < 0 ? ORANGE : BLUE},0.7)`;
      context[isTaught(response, index) ? "fillRect" : "strokeRect"](x - 4, y - 4, 8, 8);
    }
  }
  label(`a = -${largestA.toPrecision(2)}`, 0, floor + 26, "left");
  label("filled: taught; root scales", width / 2, floor + 26, "center");
  label(`${largestA.toPrecision(2)}`, width, floor + 26, "right");
  label(`b = ${largestB.toPrecision(2)}`, width / 2 - 8, 20, "right");
}

function drawPositions() {
  const {context, width, floor, label} = canvas("positions");
  const longest = Math.max(1, ...responses.map(response => response.ids.length)), count = Math.min(20, longest);
  const bins = Array.from({length: count}, () => ({valid: 0, taught: 0}));
  for (const response of responses) {
    response.valid.forEach((valid, index) => {
      const bin = bins[Math.floor(index * count / longest)];
      bin.valid += valid;
      bin.taught += isTaught(response, index);
    });
  }
  bins.forEach(({valid, taught}, place) => {
    for (const [fillStyle, share] of [["#eef1f4", 1], [`rgb(${BLUE})`, taught / (valid || 1)]]) {
      Object.assign(context, {fillStyle}).fillRect(place * width / count, floor * (1 - share), width / count - 3, floor * share);
    }
  });
  label("token 1", 0, floor + 26, "left");
  label(longest, width, floor + 26, "right");
  const total = key => bins.reduce((sum, bin) => sum + bin[key], 0);
  counter.textContent = `${Math.round(100 * coverage[0] / coverage[1])} %: ${total("taught")} of ${total("valid")} tokens`;
}

function update() {
  for (const response of responses) {
    response.quota = Math.floor(coverage[0] * response.pool_size / coverage[1]);
    response.spans?.forEach((span, index) => span.classList.toggle("dropped", !isTaught(response, index)));
  }
  if (described) describe(described);
  if (byId("plane")) drawPlane();
  drawPositions();
}

slider.value = Math.round(100 * coverage[0] / coverage[1]);
update();
renderResponses();
listen();
