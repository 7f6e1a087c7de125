// How every benchmark measures: contenders take turns within one run, and figures are medians with their quartiles.

/** How many milliseconds `work` takes. */
export async function timed(work) {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

/**
 * Samples each contender `rounds` times, after one round of warming up. The order rotates, so none is always first.
 * A contender sits a round out by giving nothing.
 */
export async function interleave(rounds, contenders) {
  const names = Object.keys(contenders);
  const samples = Object.fromEntries(names.map((name) => [name, []]));
  for (let round = 0; round <= rounds; round++) {
    for (let place = 0; place < names.length; place++) {
      const name = names[(place + round) % names.length];
      const sample = await contenders[name](round);
      if (round > 0 && sample !== undefined) samples[name].push(sample);
    }
  }
  return samples;
}

/** The value below which `share` of the samples lie. */
export function quantile(samples, share = 0.5) {
  const sorted = samples.toSorted((a, b) => a - b);
  const place = (sorted.length - 1) * share;
  return sorted[Math.floor(place)] + (sorted[Math.ceil(place)] - sorted[Math.floor(place)]) * (place % 1);
}

/**
 * The range that holds the ratio of two medians with 90% confidence, found by drawing the rounds again many times.
 * A round's two samples stay together, as they met the same noise.
 */
export function ratioRange(over, under) {
  const rounds = Math.min(over.length, under.length);
  const ratios = Array.from({ length: 2000 }, () => {
    const drawn = Array.from({ length: rounds }, () => Math.floor(Math.random() * rounds));
    return quantile(drawn.map((round) => over[round])) / quantile(drawn.map((round) => under[round]));
  });
  return [quantile(ratios, 0.05), quantile(ratios, 0.95)];
}

/** The median, and in brackets the quartiles. */
export function spread(samples) {
  const [low, median, high] = [0.25, 0.5, 0.75].map((share) =>
    quantile(samples, share).toLocaleString("en", { maximumSignificantDigits: 3 }),
  );
  return `${median} (${low}–${high})`;
}
