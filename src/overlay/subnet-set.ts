// Subnets that do not overlap, kept in order so that a look-up among thousands takes a dozen steps.
import type { Prefix } from "../ip/prefix.ts";

export interface HeldSubnet {
  readonly subnet: Prefix;
  readonly holder: string;
}

export class SubnetSet {
  readonly #held: HeldSubnet[] = [];

  /** Returns a member that overlaps the subnet, which must have no host bits. */
  findOverlap(subnet: Prefix): HeldSubnet | undefined {
    const position = this.#positionFor(subnet);
    // Members are disjoint, so if any overlaps the subnet, one of its two neighbours does.
    for (const held of this.#held.slice(Math.max(position - 1, 0), position + 1)) {
      if (held.subnet.overlaps(subnet)) return held;
    }
    return undefined;
  }

  /** The subnet must overlap no member. */
  add(subnet: Prefix, holder: string): void {
    this.#held.splice(this.#positionFor(subnet), 0, { subnet, holder });
  }

  /** Counts the members that start before the subnet. */
  #positionFor(subnet: Prefix): number {
    let low = 0;
    let high = this.#held.length;
    while (low < high) {
      const middle = (low + high) >> 1;
      const held = this.#held[middle];
      if (held !== undefined && held.subnet.address.compare(subnet.address) < 0) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}
