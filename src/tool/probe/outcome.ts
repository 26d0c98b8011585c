// The types of a probe's targets and results.
import type { Address } from "../../ip/address.ts";

export type TargetKind = "gateway" | "pod" | "peer" | "from-node" | "node-to-peer" | "node-port" | "service" | "tcp";

export interface Target {
  readonly kind: TargetKind;
  /** The pod's name, the peer's subnet, or the port that is called. */
  readonly name: string | undefined;
  readonly address: Address;
  /** The peer's address on the network between the nodes. */
  readonly node: Address | undefined;
  /** Whether `address` is a peer's pod gateway, which exists only once a pod has run on that peer. */
  readonly mayNotExist: boolean;
  /** The MTU of a tunnel that is smaller than the pods' by design, or 0. */
  readonly tunnelMtu: number;
}

export function plainTarget(kind: TargetKind, name: string | undefined, address: Address): Target {
  return { kind, name, address, node: undefined, mayNotExist: false, tunnelMtu: 0 };
}

/** Connections to one port. Over UDP, each is a question to a DNS server. */
export interface PortCall {
  readonly target: Target;
  readonly port: number;
  readonly isUdp: boolean;
  readonly tries: number;
  /** Whether pods can do without the port. */
  readonly mayBeClosed: boolean;
}

/** Scripts rely on these words. "silent" is not a failure: that pod or port may be closed to us on purpose. */
type ProbeResult = "ok" | "silent" | "unreachable" | "refused" | "large-packets-lost";

export interface ProbeOutcome {
  readonly target: Target;
  readonly result: ProbeResult;
  /** `sent` and `received` count small packets, or TCP connections. */
  readonly sent: number;
  readonly received: number;
  /** This is the mean over all answers. */
  readonly roundTripMs: number | undefined;
  /** The largest IP packet that was seen to pass. It is undefined if large packets were not tried. */
  readonly largestPacket: number | undefined;
  readonly note: string | undefined;
}

export function isFailure(outcome: ProbeOutcome): boolean {
  return outcome.result !== "ok" && outcome.result !== "silent";
}
