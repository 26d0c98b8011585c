// Guesses which name a misspelt one stands for.
import editDistance from "damerau-levenshtein";

/** Drops case and separators, so that hairpin_mode and hairpin-mode match hairpinMode. */
function folded(name: string): string {
  return name.toLowerCase().split("_").join("").split("-").join("");
}

/** A name of this length may have two typos, and may match as the start or end of a known name, as "hairpin" does. */
const LONG_NAME = 6;

/** Returns the number of edits between the names, or -1 if they are too far apart. */
function distanceTo(typed: string, known: string): number {
  const allowed = known.length < LONG_NAME ? 1 : 2;
  const distance = Math.abs(typed.length - known.length) <= allowed ? editDistance(typed, known).steps : allowed + 1;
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
