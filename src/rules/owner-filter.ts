import type { Attachment } from "../cni/attachment.ts";

/** Whose rules to remove: those of some attachments, or all of one network's but theirs. */
export class Selection {
  readonly network: string;
  readonly owners: readonly Attachment[];
  readonly isAllBut: boolean;

  constructor(network: string, owners: readonly Attachment[], isAllBut: boolean) {
    this.network = network;
    this.owners = owners;
    this.isAllBut = isAllBut;
  }

  /** A test for rules that carry a hash of their network and one of their owner. */
  matcher(networkHash: string, hashOf: (owner: Attachment) => string): (network: string, owner: string) => boolean {
    const listed = new Set<string>(this.owners.map((owner) => hashOf(owner)));
    return (network, owner) => network === networkHash && listed.has(owner) !== this.isAllBut;
  }
}
