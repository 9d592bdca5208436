"use strict";
const {names, styles, charts} = JSON.parse(document.getElementById("data").textContent);
const HEIGHT = 240, FEW_POINTS = 25, MOST_IN_TOOLTIP = 6;
const DASHES = {solid: [], dashed: [8, 5], dotted: [2, 4]};
const tooltip = document.getElementById("tooltip"), switchedOff = new Set(), plots = [];
const short = value => Number(value.toPrecision(5));

// A value between two gaps has no line to show it, so it gets a point. In a joined table only null is a gap.
function pointsToMark(values) {
  const own = [...values.keys()].filter(index => values[index] !== undefined);
  const isAlone = place => (values[own[place - 1]] ?? values[own[place + 1]] ?? null) === null;
  return own.filter((index, place) => values[index] !== null && (own.length <= FEW_POINTS || isAlone(place)));
}

function showValues(plot, {lines, unit}) {
  const {idx, left, top} = plot.cursor, step = plot.data[0][idx], pointedAt = plot.posToVal(top, "y");
  const known = lines.map((line, group) => ({line, group, place: line.steps.indexOf(step)}))
    .filter(({line, group, place}) => !switchedOff.has(group) && (line.mean[place] ?? null) !== null);
  const distance = ({line, place}) => Math.abs(line.mean[place] - pointedAt);
  const nearest = known.sort((a, b) => distance(a) - distance(b)).slice(0, MOST_IN_TOOLTIP);
  tooltip.hidden = idx === null || left < 0;
  if (tooltip.hidden) return;
  tooltip.replaceChildren(`Step ${step}${nearest.length ? "" : ": no value"}`);
  for (const {line, group, place} of nearest.sort((a, b) => b.line.mean[b.place] - a.line.mean[a.place])) {
    const range = line.seeds?.[place] > 1 ? ` (${line.low[place]} to ${line.high[place]}, ${line.seeds[place]} seeds)` : "";
    const row = tooltip.appendChild(document.createElement("div"));
    row.style.borderLeftColor = styles[group].colour;
    row.textContent = `${names[group]}: ${line.mean[place]}${unit}${range}`;
  }
  const area = plot.over.getBoundingClientRect(), {clientWidth, clientHeight} = document.documentElement;
  const x = area.left + left, y = area.top + top;
  tooltip.style.left = `${Math.max(0, Math.min(x + 14, clientWidth - tooltip.offsetWidth))}px`;
  tooltip.style.top = `${y + 18 + tooltip.offsetHeight < clientHeight ? y + 18 : Math.max(0, y - 10 - tooltip.offsetHeight)}px`;
}

function draw(chart, box) {
  const tables = [], series = [{}], bands = [];
  chart.lines.forEach(({steps, mean, low, high}, group) => {
    if (!steps.length) return;
    const {colour, dash} = styles[group], edge = {group, stroke: "transparent", width: 0, points: {show: false}};
    const points = {show: false, size: 5, fill: colour, filter: (plot, index) => pointsToMark(plot.data[index])};
    series.push({group, stroke: colour, width: 1.5, dash: DASHES[dash], points});
    tables.push(low ? [steps, mean, high, low] : [steps, mean]);
    if (!low) return;
    bands.push({series: [series.length, series.length + 1], fill: colour + "22"});
    series.push({...edge}, {...edge});
  });
  const axis = {stroke: "#1c2128", font: "12px system-ui, sans-serif", grid: {stroke: "#e8ebef", width: 1}, ticks: {show: false}};
  const wholeSteps = [0, 1, 2, 3, 4, 5, 6].flatMap(power => [1, 2, 5].map(digit => digit * 10 ** power));
  const plot = new uPlot({
    width: box.clientWidth, height: HEIGHT, series, bands, legend: {show: false}, cursor: {y: false, points: {size: 6}},
    scales: {x: {time: false, range: ({data: [steps]}, first, last) => steps.length > 1 ? [first, last] : [steps[0] - 1, steps[0] + 1]}},
    axes: [
      {...axis, incrs: wholeSteps, size: 22, label: "step", labelSize: 18, labelFont: axis.font},
      {...axis, size: 58, values: (_, ticks) => ticks.map(tick => short(tick) + chart.unit)},
    ],
    hooks: {setCursor: [plot => showValues(plot, chart)]},
  }, uPlot.join(tables), box);
  new ResizeObserver(() => plot.width === box.clientWidth || plot.setSize({width: box.clientWidth, height: HEIGHT})).observe(box);
  plots.push(plot);
}

function applySwitches() {
  for (const button of document.querySelectorAll("[data-switch]")) button.ariaPressed = !switchedOff.has(+button.dataset.switch);
  for (const part of document.querySelectorAll("[data-group]")) part.hidden = switchedOff.has(+part.dataset.group);
  for (const plot of plots) {
    plot.series.forEach(({group, show}, index) => show === switchedOff.has(group) && plot.setSeries(index, {show: !show}));
  }
}

for (const button of document.querySelectorAll("[data-switch]")) {
  const group = +button.dataset.switch;
  button.addEventListener("click", () => {
    if (!switchedOff.delete(group)) switchedOff.add(group);
    applySwitches();
  });
  button.addEventListener("dblclick", () => {
    const wasAlone = switchedOff.size === names.length - 1 && !switchedOff.has(group);
    switchedOff.clear();
    if (!wasAlone) names.forEach((_, other) => other === group || switchedOff.add(other));
    applySwitches();
  });
}
addEventListener("scroll", () => { tooltip.hidden = true; });
document.querySelectorAll(".plot").forEach((box, index) => draw(charts[index], box));
