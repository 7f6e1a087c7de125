import { quantile } from "./measure.mjs";

const [WIDTH, LABELS, BARS, ROW] = [760, 280, 400, 22];

/** Panels of horizontal bars as SVG: the median, with a whisker across the quartiles. */
export function chart(panels) {
  const marks = [];
  let y = 4;
  for (const { title, samples } of panels) {
    y += ROW;
    marks.push(`<text x="12" y="${y}" font-weight="bold">${title}</text>`);
    const scale = BARS / Math.max(...Object.values(samples).map((each) => quantile(each, 0.75)));
    for (const [name, each] of Object.entries(samples)) {
      y += ROW;
      const [low, median, high] = [0.25, 0.5, 0.75].map((share) => Math.round(quantile(each, share) * scale));
      marks.push(
        `<text x="${LABELS - 8}" y="${y}" text-anchor="end">${name}</text>`,
        `<rect x="${LABELS}" y="${y - 13}" width="${median}" height="17" fill="${name.startsWith("codex-host") ? "#1f6feb" : "#afb8c1"}"/>`,
        `<path d="M${LABELS + low} ${y - 4.5}H${LABELS + high}" stroke="#24292f"/>`,
        `<text x="${LABELS + high + 6}" y="${y}">${quantile(each).toPrecision(3)}</text>`,
      );
    }
    y += ROW / 2;
  }
  const head = `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${y + 4}" font-family="sans-serif" font-size="13" fill="#24292f">`;
  return [
    head,
    `<title>${panels.map(({ title }) => title).join("; ")}</title>`,
    '<rect width="100%" height="100%" fill="#fff"/>',
    ...marks,
    "</svg>\n",
  ].join("\n");
}
