// Line and point charts in SVG. The content security policy forbids inline styles, so `home.css`
// styles them by class.

import { createElement, setContent } from "./dom.js";
import { formatNumber } from "./format.js";

const [WIDTH, HEIGHT] = [340, 230];
const PLOT = { left: 52, right: 330, top: 10, bottom: 188 };
const SERIES_STYLE_COUNT = 5;

function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return setContent(element, children);
}

/** Returns ticks at round values that cover `values`, and their mapping to `start`…`end`. */
function createAxis(values, start, end, minStep = 0) {
  let [low, high] = [Math.min(...values), Math.max(...values)];
  if (high - low < 1e-6) [low, high] = [low - 0.5, high + 0.5];
  const roughStep = Math.max((high - low) / 6, minStep);
  const magnitude = 10 ** Math.floor(Math.log10(roughStep));
  const step = magnitude * [1, 2, 5, 10].find((factor) => factor * magnitude >= roughStep);
  const [first, last] = [Math.floor(low / step), Math.ceil(high / step)];
  return {
    ticks: Array.from({ length: last - first + 1 }, (_, index) => (first + index) * step),
    toPixel: (value) => start + ((value / step - first) / (last - first)) * (end - start),
  };
}

/**
 * Each of `series` is `{name, points, hasLine, hasMarkers}`, and each point is `{x, y, margin}`,
 * where `margin` is the optional half-length of an error bar. Returns null without any point.
 */
export function createChart({ title, xLabel, yLabel, series, hasIntegerX = false }) {
  const points = series.flatMap((entry) => entry.points);
  if (!points.length) return null;
  const xAxis = createAxis(
    points.map(({ x }) => x),
    PLOT.left,
    PLOT.right,
    hasIntegerX ? 1 : 0,
  );
  const yValues = points.flatMap(({ y, margin = 0 }) => [y - margin, y + margin]);
  const yAxis = createAxis(yValues, PLOT.bottom, PLOT.top);
  const plots = series.map((entry, index) => renderSeries(entry, index, xAxis, yAxis));
  const attributes = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": title };
  return createElement(
    "figure",
    { className: "chart" },
    createElement("figcaption", {}, title),
    createSvgElement("svg", attributes, renderAxes(xAxis, yAxis, xLabel, yLabel), plots),
    createElement("ul", { className: "legend" }, series.map(renderLegendEntry)),
  );
}

function renderAxes(xAxis, yAxis, xLabel, yLabel) {
  const createText = (text, attributes) =>
    createSvgElement("text", { "text-anchor": "middle", ...attributes }, text);
  const renderYTick = (value) => {
    const y = yAxis.toPixel(value);
    return [
      createSvgElement("path", { class: "grid", d: `M${PLOT.left},${y}H${PLOT.right}` }),
      createText(formatNumber(value), { x: PLOT.left - 6, y: y + 4, "text-anchor": "end" }),
    ];
  };
  const renderXTick = (value) =>
    createText(formatNumber(value), { x: xAxis.toPixel(value), y: PLOT.bottom + 17 });
  return [
    yAxis.ticks.map(renderYTick),
    xAxis.ticks.map(renderXTick),
    createText(xLabel, { x: (PLOT.left + PLOT.right) / 2, y: HEIGHT - 6 }),
    createText(yLabel, { transform: `translate(11 ${(PLOT.top + PLOT.bottom) / 2}) rotate(-90)` }),
  ];
}

const createSeriesGroup = (index, ...children) =>
  createSvgElement("g", { class: `series series-${index % SERIES_STYLE_COUNT}` }, children);

/** Odd series have square markers, so that they differ without color. */
const createMarker = (index, x, y) =>
  index % 2
    ? createSvgElement("rect", { x: x - 3, y: y - 3, width: 6, height: 6 })
    : createSvgElement("circle", { cx: x, cy: y, r: 3.5 });

function renderSeries({ points, hasLine, hasMarkers }, index, xAxis, yAxis) {
  const pixels = points.map(({ x, y }) => [xAxis.toPixel(x), yAxis.toPixel(y)]);
  const renderErrorBar = ({ x, y, margin }) => {
    const d = `M${xAxis.toPixel(x)},${yAxis.toPixel(y - margin)}V${yAxis.toPixel(y + margin)}`;
    return createSvgElement("path", { d });
  };
  return createSeriesGroup(
    index,
    hasLine && createSvgElement("polyline", { points: pixels.join(" ") }),
    points.filter(({ margin }) => margin).map(renderErrorBar),
    hasMarkers && pixels.map(([x, y]) => createMarker(index, x, y)),
  );
}

function renderLegendEntry({ name, points, hasLine, hasMarkers }, index) {
  const sample = createSeriesGroup(
    index,
    hasLine && createSvgElement("polyline", { points: "0,5 28,5" }),
    hasMarkers && createMarker(index, 14, 5),
  );
  const icon = createSvgElement("svg", { viewBox: "0 0 28 10", "aria-hidden": true }, sample);
  return points.length > 0 && createElement("li", {}, icon, name);
}
