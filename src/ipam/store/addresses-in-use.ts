// What the kernel says about the attached pods. The lease store is handed this, and opens no socket itself.
import type { Attachment } from "../../cni/attachment.ts";
import type { Address } from "../../ip/address.ts";

export interface HeldAddress {
  readonly address: Address;
  /** The owner is known if we made the veth and gave it this address. */
  readonly owner: Attachment | undefined;
}

/** A foreign port is one that we did not make, and that might lead to a pod. */
export interface ForeignPort {
  readonly addresses: readonly Address[];
}

export interface AddressesInUse {
  /** An incomplete inventory may lack pods, so absence from it proves nothing. */
  readonly isComplete: boolean;
  readonly held: readonly HeldAddress[];
  readonly foreignPorts: readonly ForeignPort[];
  /** `recordedIndex` is the veth's interface index, or 0. It finds a veth that has been renamed. */
  readonly hasVeth: (owner: Attachment, recordedIndex: number) => boolean;
  /** Asks the kernel for this one veth, and so gives proof even if the inventory is incomplete. */
  readonly isVethGone: (owner: Attachment, recordedIndex: number) => boolean;
  readonly hasBridge: boolean;
  /** Tells whether another visible namespace has the bridge too, and uses this lease directory. */
  readonly isSharedWithAnotherHost: (leaseDirectory: string) => boolean;
  /** Tells whether a host namespace in this boot's records was this node's before it restarted. */
  readonly isFromBeforeRestart: (namespace: number, hostName: string) => boolean;
}

export function unreadableInventory(): AddressesInUse {
  return {
    isComplete: false,
    held: [],
    foreignPorts: [],
    hasVeth: (_owner, _recordedIndex) => false,
    isVethGone: (_owner, _recordedIndex) => false,
    hasBridge: false,
    isSharedWithAnotherHost: (_leaseDirectory) => false,
    isFromBeforeRestart: (_namespace, _hostName) => false,
  };
}
