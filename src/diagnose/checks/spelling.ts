// Guesses which name a misspelt one stands for.

/**
 * Counts the letters to insert, delete, replace or swap with their neighbour. The daemon runs this check too, and an npm
 * package would make it start a JavaScript engine.
 */
function editDistance(a: string, b: string): number {
  const width = b.length + 1;
  const steps: number[] = [];
  const between = (i: number, j: number): number => steps[i * width + j] ?? 0;
  for (let i = 0; i <= a.length; i++) {
    for (let j = 0; j <= b.length; j++) {
      if (i === 0 || j === 0) {
        steps.push(i + j);
        continue;
      }
      const replaced = between(i - 1, j - 1) + (a.charAt(i - 1) === b.charAt(j - 1) ? 0 : 1);
      const least = Math.min(replaced, between(i - 1, j) + 1, between(i, j - 1) + 1);
      const isSwap = i > 1 && j > 1 && a.charAt(i - 1) === b.charAt(j - 2) && a.charAt(i - 2) === b.charAt(j - 1);
      steps.push(isSwap ? Math.min(least, between(i - 2, j - 2) + 1) : least);
    }
  }
  return between(a.length, b.length);
}

/** Drops case and separators, so that hairpin_mode and hairpin-mode match hairpinMode. */
function folded(name: string): string {
  return name.toLowerCase().split("_").join("").split("-").join("");
}

/** A name of this length may have two typos, and may match as the start or end of a known name, as "hairpin" does. */
const LONG_NAME = 6;

/** Returns the number of edits between the names, or -1 if they are too far apart. */
function distanceTo(typed: string, known: string): number {
  const allowed = known.length < LONG_NAME ? 1 : 2;
  const distance = Math.abs(typed.length - known.length) <= allowed ? editDistance(typed, known) : allowed + 1;
  if (distance <= allowed) return distance;
  const isPart = typed.length >= LONG_NAME && (known.startsWith(typed) || known.endsWith(typed));
  return isPart ? allowed + 1 : -1;
}

/** Returns the known name that is nearest to `typed`, or "" if none is near. */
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
