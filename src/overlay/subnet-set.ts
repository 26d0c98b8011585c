// Subnets that do not overlap, in a tree with a branch for each bit. A look-up takes one step for each bit of a prefix,
// however many members there are.
import type { Prefix } from "../ip/prefix.ts";

export interface HeldSubnet {
  readonly subnet: Prefix;
  readonly holder: string;
}

/** Stands for all addresses that start with the bits on the way to it. */
class Branch {
  zero: Branch | undefined;
  one: Branch | undefined;
  /** One of the members among these addresses. */
  member: HeldSubnet | undefined;
  /** Whether that member has all of them. */
  isFull = false;
}

function bitOf(subnet: Prefix, position: number): number {
  return (subnet.address.bytes.readUInt8(position >> 3) >> (7 - (position & 7))) & 1;
}

export class SubnetSet {
  readonly #ipv4 = new Branch();
  readonly #ipv6 = new Branch();

  #rootFor(subnet: Prefix): Branch {
    return subnet.address.family === 4 ? this.#ipv4 : this.#ipv6;
  }

  /** Returns a member that covers the subnet, or that lies in it. */
  findOverlap(subnet: Prefix): HeldSubnet | undefined {
    let branch = this.#rootFor(subnet);
    for (let position = 0; position < subnet.length && !branch.isFull; position++) {
      const next = bitOf(subnet, position) === 0 ? branch.zero : branch.one;
      if (next === undefined) return undefined;
      branch = next;
    }
    return branch.member;
  }

  /** The subnet must overlap no member. */
  add(subnet: Prefix, holder: string): void {
    const member: HeldSubnet = { subnet, holder };
    let branch = this.#rootFor(subnet);
    for (let position = 0; position < subnet.length; position++) {
      const isZero = bitOf(subnet, position) === 0;
      const next = (isZero ? branch.zero : branch.one) ?? new Branch();
      if (isZero) branch.zero = next;
      else branch.one = next;
      branch.member = member;
      branch = next;
    }
    branch.member = member;
    branch.isFull = true;
  }
}
