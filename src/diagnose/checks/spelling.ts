// Guessing which name was meant.

/** Insertions, deletions, replacements and swaps of neighbours. */
function editDistance(a: string, b: string): number {
  const width = b.length + 1;
  const costs: number[] = [];
  const cost = (i: number, j: number): number => costs[i * width + j] ?? 0;
  const isSame = (i: number, j: number): boolean => a.charCodeAt(i - 1) === b.charCodeAt(j - 1);
  for (let i = 0; i <= a.length; i++) {
    for (let j = 0; j <= b.length; j++) {
      let best = i + j;
      if (i > 0 && j > 0) {
        best = Math.min(cost(i - 1, j) + 1, cost(i, j - 1) + 1, cost(i - 1, j - 1) + (isSame(i, j) ? 0 : 1));
      }
      if (i > 1 && j > 1 && isSame(i, j - 1) && isSame(i - 1, j)) best = Math.min(best, cost(i - 2, j - 2) + 1);
      costs.push(best);
    }
  }
  return cost(a.length, b.length);
}

/** hairpin_mode and hairpin-mode are hairpinMode, in another convention. */
function folded(name: string): string {
  return name.toLowerCase().split("_").join("").split("-").join("");
}

/** The length from which a name that stops short, such as "hairpin", is telling. */
const TELLING_LENGTH = 6;

function distanceTo(typed: string, known: string): number {
  const allowed = known.length < TELLING_LENGTH ? 1 : 2;
  const distance = Math.abs(typed.length - known.length) <= allowed ? editDistance(typed, known) : allowed + 1;
  if (distance <= allowed) return distance;
  const isPart = typed.length >= TELLING_LENGTH && (known.startsWith(typed) || known.endsWith(typed));
  return isPart ? allowed + 1 : -1;
}

/** The known name that is nearest to `typed`, or "" if none is near. */
export function nearestName(typed: string, known: readonly string[]): string {
  let nearest = "";
  let least = -1;
  for (const name of known) {
    const distance = distanceTo(folded(typed), folded(name));
    if (distance < 0 || (least >= 0 && distance >= least)) continue;
    nearest = name;
    least = distance;
  }
  return nearest;
}
