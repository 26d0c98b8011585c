import type { Attachment } from "../../cni/attachment.ts";
import type { Address } from "../../ip/address.ts";

export interface HeldAddress {
  readonly address: Address;
  /** Known if we made the veth, and gave it this address. */
  readonly owner: Attachment | undefined;
}

/** A port that we did not make, and that might lead to a pod. */
export interface ForeignPort {
  readonly addresses: readonly Address[];
}

/** What the kernel says about who is attached. The lease store is handed this, and opens no socket itself. */
export interface AddressesInUse {
  /** False if pods may be missing from it. Nothing is then proven dead. */
  readonly isComplete: boolean;
  readonly held: readonly HeldAddress[];
  readonly foreignPorts: readonly ForeignPort[];
  /** `recordedIndex` is where the veth was made, or 0. It finds a veth that has been renamed. */
  readonly hasVeth: (owner: Attachment, recordedIndex: number) => boolean;
  /** The opposite, asked of the kernel link by link. It gives proof even when the list of links was not whole. */
  readonly isVethGone: (owner: Attachment, recordedIndex: number) => boolean;
  /** Whether the network's bridge exists in the namespace that was looked at. */
  readonly hasBridge: boolean;
  /** Whether another namespace that can be seen has the bridge too, and uses this lease directory. */
  readonly isSharedWithAnotherHost: (leaseDirectory: string) => boolean;
  /** Whether a host namespace of this boot, with the host name in its records, was this node's before it restarted. */
  readonly isFromBeforeRestart: (namespace: number, hostName: string) => boolean;
}

function nothingSeen(isComplete: boolean): AddressesInUse {
  return {
    isComplete,
    held: [],
    foreignPorts: [],
    hasVeth: (_owner, _recordedIndex) => false,
    isVethGone: (_owner, _recordedIndex) => false,
    hasBridge: isComplete,
    isSharedWithAnotherHost: (_leaseDirectory) => false,
    isFromBeforeRestart: (_namespace, _hostName) => false,
  };
}

/** A host with a bridge and no pods. */
export function noAddressesInUse(): AddressesInUse {
  return nothingSeen(true);
}

export function failedLook(): AddressesInUse {
  return nothingSeen(false);
}
