// A class holds addresses that no rule read so far tells apart, so one trace can stand for thousands of peers.
import type { Address } from "../../ip/address.ts";

/** "~" sorts after every hex digit. */
const JUST_AFTER = "~";

/** Returns text that sorts as addresses do, with the families apart. */
function sortKey(address: Buffer): string {
  return `${address.length === 4 ? 4 : 6}${address.toString("hex")}`;
}

/** Counts how many of the sorted `keys` are at most `key`. */
export function countUpTo(keys: readonly string[], key: string): number {
  let low = 0;
  let high = keys.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if ((keys[middle] ?? "") <= key) low = middle + 1;
    else high = middle;
  }
  return low;
}

export class AddressClasses {
  readonly #singles = new Set<string>();
  readonly #edges = new Set<string>();
  #sortedEdges: string[] = [];
  #isEveryAddressApart = false;

  noteRange(first: Buffer, last: Buffer): void {
    if (first.equals(last)) {
      this.#singles.add(sortKey(first));
      return;
    }
    this.#edges.add(sortKey(first));
    this.#edges.add(`${sortKey(last)}${JUST_AFTER}`);
  }

  /** Gives every address its own class, for a test that no range describes, such as a mask with holes. */
  noteIrregularTest(): void {
    this.#isEveryAddressApart = true;
  }

  classOf(address: Address): string {
    const key = sortKey(address.bytes);
    if (this.#isEveryAddressApart || this.#singles.has(key)) return key;
    if (this.#sortedEdges.length !== this.#edges.size) this.#sortedEdges = [...this.#edges].sort();
    const count = countUpTo(this.#sortedEdges, key);
    const start = count === 0 ? "" : (this.#sortedEdges[count - 1] ?? "");
    return `${address.family}:${start}-${this.#sortedEdges[count] ?? ""}`;
  }
}
