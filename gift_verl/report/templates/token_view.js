"use strict";
const record = JSON.parse(document.getElementById("record").textContent);
const [slider, counter, details] = ["coverage", "status", "details"].map(id => document.getElementById(id));
const BLUE = "31,119,200", ORANGE = "235,130,20", OPEN_TOKENS = 20000, BLOCK_TOKENS = 1000, MOST_POINTS = 4000;
const responses = record.responses;
const largest = key => responses.reduce((most, r) => r[key].reduce((m, v) => Math.max(m, Math.abs(v)), most), 1e-12);
const [largestScore, largestA, largestB] = ["score", "a", "b"].map(largest);
const totalTokens = responses.reduce((sum, r) => sum + r.ids.length, 0);
let coverage = record.coverage;  // a fraction, so that the floor is the one that training takes

function element(tag, parent, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function isTaught(response, index) {
  return response.rank[index] >= 0 && response.rank[index] < response.quota;
}

function renderTokens(response) {
  let block;
  response.spans = response.ids.map((id, index) => {
    // The browser lays out only the blocks in view. They end at a line break where one comes soon enough.
    const afterBreak = index && record.texts[response.ids[index - 1]].endsWith("\n");
    if (!block || block.childNodes.length >= BLOCK_TOKENS * (afterBreak ? 0.2 : 1)) block = element("div", response.box, {className: "block"});
    const conflict = response.a[index] < 0, score = response.score[index];
    const span = element("span", block, {textContent: record.texts[id], tabIndex: index ? -1 : 0, response, index});
    span.className = "token" + (conflict ? " conflict" : "") + (response.valid[index] ? "" : " context");
    const strength = 0.15 + 0.5 * Math.cbrt(Math.abs(score) / largestScore);
    span.style.setProperty("--shade", score ? `rgba(${score < 0 ? ORANGE : BLUE},${strength.toFixed(2)})` : "#e3e6ea");
    span.classList.toggle("dropped", !isTaught(response, index));
    return span;
  });
}

function renderResponses() {
  const list = document.getElementById("responses");
  let prompt, opened = 0;
  responses.forEach((response, number) => {
    if (response.student_prompt !== prompt) {
      prompt = response.student_prompt;
      const pair = element("div", list, {className: "prompts"});
      for (const side of ["student", "teacher"]) {
        const column = element("div", pair);
        element("h2", column, {textContent: `The ${side}'s prompt`});
        const text = element("pre", column, {textContent: response[`${side}_prompt`]});
        requestAnimationFrame(() => { text.scrollTop = text.scrollHeight; });
      }
    }
    const fold = element("details", list, {open: opened < OPEN_TOKENS});
    opened += response.ids.length;
    const reward = "reward" in response ? `reward ${response.reward}, ` : "";
    element("summary", fold, {textContent: `Response ${number + 1}: ${reward}advantage ${response.advantage.toFixed(2)}, ${response.ids.length} tokens`});
    response.box = element("div", fold, {className: "tokens"});
    if (fold.open) renderTokens(response);
    fold.addEventListener("toggle", () => response.spans || renderTokens(response));
  });
  for (const type of ["mouseover", "focusin"]) list.addEventListener(type, event => event.target.response && describe(event.target));
  list.addEventListener("keydown", ({target, key}) => target.response?.spans[target.index + {ArrowLeft: -1, ArrowRight: 1}[key]]?.focus());
}

function describe({response, index}) {
  const quoted = id => JSON.stringify(record.texts[id]);
  const likeliest = side => response[`${side}_ids`][index].map((id, place) => `${quoted(id)} ${response[`${side}_probs`][index][place].toFixed(2)}`).join("  ");
  const rank = response.rank[index];
  const state = !response.valid[index] ? "context only" : rank < 0 ? "not eligible" : `rank ${rank + 1} of ${response.pool_size}`;
  details.textContent = `${quoted(response.ids[index])}  ${state}\na ${response.a[index]}  b ${response.b[index]}\nKL ${response.kl[index]}\n` +
    `student: ${likeliest("student")}\nteacher: ${likeliest("teacher")}`;
}

function canvas(id) {
  const context = document.getElementById(id).getContext("2d"), {width, height} = context.canvas;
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
  const longest = Math.max(...responses.map(response => response.ids.length)), count = Math.min(20, longest);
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
  drawPlane();
  drawPositions();
}

slider.value = Math.round(100 * coverage[0] / coverage[1]);
slider.addEventListener("input", () => { coverage = [slider.valueAsNumber, 100]; update(); });
update();
renderResponses();
