/** A seeded source of choices (xorshift32). */
export class Random {
  #state: number;

  constructor(seed: number) {
    this.#state = Math.imul(seed + 1, 0x9e3779b1) || 1;
  }

  /** From 0 up to, but not including, `limit`. */
  below(limit: number) {
    this.#state ^= this.#state << 13;
    this.#state ^= this.#state >>> 17;
    this.#state ^= this.#state << 5;
    return Math.floor(((this.#state >>> 0) / 2 ** 32) * limit);
  }

  oneIn(odds: number) {
    return this.below(odds) === 0;
  }

  pick<T>(items: readonly T[]): T {
    return items[this.below(items.length)];
  }

  /** A key, with odds in proportion to its value. */
  weighted<K extends string>(weights: Record<K, number>): K {
    return this.pick(Object.entries<number>(weights).flatMap(([key, weight]) => Array(weight).fill(key)));
  }
}
