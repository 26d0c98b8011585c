// Selecting the attachments whose rules are to be removed.
import type { Attachment } from "../cni/attachment.ts";

/** Selects owners on one network. Make one with `onlyOwners` or `allOwnersExcept`. */
export class OwnerFilter {
  readonly network: string;
  readonly owners: readonly Attachment[];
  /** Whether `owners` are the ones to spare. */
  readonly isAllBut: boolean;

  constructor(network: string, owners: readonly Attachment[], isAllBut: boolean) {
    this.network = network;
    this.owners = owners;
    this.isAllBut = isAllBut;
  }

  /** Returns a test for rules that carry a hash of their network and a hash of their owner. */
  matcher(networkHash: string, hashOf: (owner: Attachment) => string): (network: string, owner: string) => boolean {
    const listed = new Set<string>(this.owners.map((owner) => hashOf(owner)));
    return (network, owner) => network === networkHash && listed.has(owner) !== this.isAllBut;
  }
}

export function onlyOwners(network: string, owners: readonly Attachment[]): OwnerFilter {
  return new OwnerFilter(network, owners, false);
}

/** Selects every owner on the network that is not listed, as GC needs. */
export function allOwnersExcept(network: string, owners: readonly Attachment[]): OwnerFilter {
  return new OwnerFilter(network, owners, true);
}
