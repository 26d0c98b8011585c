// What a probe tries, and what it learns.
import type { Address } from "../../ip/address.ts";

export type TargetKind = "gateway" | "pod" | "peer" | "tcp";

export interface Target {
  readonly kind: TargetKind;
  /** The pod's name, the peer's subnet, or HOST:PORT. */
  readonly name: string | undefined;
  readonly address: Address;
  /** The peer's address on the network between the nodes. */
  readonly node: Address | undefined;
  /** `address` is the gateway of a peer's pods, which the peer has only once a pod has run there. */
  readonly mayNotExist: boolean;
}

/** Stable, for scripts. "silent" is for a pod that may be ignoring us on purpose, and is no failure. */
export type ProbeResult = "ok" | "silent" | "unreachable" | "refused" | "large-packets-lost";

export interface ProbeOutcome {
  readonly target: Target;
  readonly result: ProbeResult;
  /** Small packets, or connections. */
  readonly sent: number;
  readonly received: number;
  /** The mean. */
  readonly roundTripMs: number | undefined;
  /** The largest IP packet that was seen to pass. Undefined if large ones were not tried. */
  readonly largestPacket: number | undefined;
  readonly note: string | undefined;
}

export function isFailure(outcome: ProbeOutcome): boolean {
  return outcome.result !== "ok" && outcome.result !== "silent";
}
