// How a node is, as its daemon tells the cluster. The store publishes it, and `flannelette status` shows it.

/** Something that is wrong on the node, and that the daemon cannot mend. */
export interface Trouble {
  /** The id of a finding, which docs/troubleshooting.md explains. */
  readonly id: string;
  readonly summary: string;
}

/** Something that another program or a person had broken, and that the daemon has mended. */
export interface Mended {
  readonly what: string;
  /** When it was last mended, in seconds since 1970. */
  readonly at: number;
}

/** With "large", small packets arrive and full-size ones do not. With "checksum", pings arrive and TCP or UDP does not. */
export type Loss = "all" | "large" | "checksum";

/** A peer that does not answer this node's probes. */
export interface Unreachable {
  readonly peer: string;
  readonly loss: Loss;
}

/** Each list holds at most this many entries, since every node's daemon receives every change of a Node. */
export const MAX_LISTED = 8;

export interface NodeHealth {
  readonly isPaused: boolean;
  /** The node is sound exactly if there are none. Peers that are out of reach are no trouble, unless all of several are. */
  readonly troubles: readonly Trouble[];
  /** The latest first. */
  readonly mended: readonly Mended[];
  readonly unreachable: readonly Unreachable[];
  /** Also counts those that `unreachable` has no room for. */
  readonly unreachableCount: number;
}
