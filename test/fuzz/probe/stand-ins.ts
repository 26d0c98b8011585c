// What the plugin gets from stdin and from the kernel, for code that is run without either.
import { type NetConf, netConfOf } from "../../../src/cni/call.ts";
import { parseInput } from "../../../src/cni/input.ts";
import type { AddressesInUse } from "../../../src/ipam/store/addresses-in-use.ts";

export function parseNetConf(bytes: Buffer): NetConf {
  return netConfOf(parseInput(bytes).json, bytes);
}

/** Describes a host with a bridge and no pods. */
export function noAddressesInUse(): AddressesInUse {
  return {
    isComplete: true,
    held: [],
    foreignPorts: [],
    hasVeth: (_owner, _recordedIndex) => false,
    isVethGone: (_owner, _recordedIndex) => false,
    hasBridge: true,
    isSharedWithAnotherHost: (_leaseDirectory) => false,
    isFromBeforeRestart: (_namespace, _hostName) => false,
  };
}
