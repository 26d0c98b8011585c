// A store is where the nodes of a cluster meet: it gives this node its subnets, lists the others, and takes this node's
// announcement. It never blocks and never gives up. It logs what it waits for, and tries again by itself.
import type { Address } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import type { Announcement } from "../../overlay/announcement.ts";
import type { NodeHealth } from "../../overlay/health.ts";
import type { NetworkConfig } from "../../overlay/network.ts";
import { PeerTable } from "./peer-table.ts";

/** What a store knows of this node. */
export interface OwnNode {
  /** One for each network of the config. Under etcd they are empty until the node has been announced. */
  readonly subnets: readonly Prefix[];
  /** What the store holds as this node's announcement, whichever daemon made it. */
  readonly announcement: Announcement;
  /** Public addresses that the operator has put into the store. They win over the flags. */
  readonly publicAddresses: readonly Address[];
}

export abstract class Store {
  /** Undefined until etcd has given it. It changes only if it came from saved state, and etcd then has another. */
  config: NetworkConfig | undefined;
  /** Undefined while the store has nothing usable for this node. */
  ownNode: OwnNode | undefined;
  /** The InternalIPs that the kubelet reports for this node. Other stores have none. */
  internalAddresses: readonly Address[] = [];
  /** Whether the operator has paused this node's healing through the store. */
  isPaused = false;
  readonly peers: PeerTable;
  /** Called when one of the above, or `isAnnounced`, may have changed. It must not call back into the store. */
  onChange: () => void = () => {};

  constructor(peers: PeerTable) {
    this.peers = peers;
  }

  /** Names the store for the log, without any secret. */
  abstract describe(): string;

  abstract start(): void;

  /** Has the store hold this announcement from now on. Nothing is written if it does already. */
  abstract announce(announcement: Announcement): void;

  /** Whether the store holds the latest announcement, and this node has its subnets. */
  abstract isAnnounced(): boolean;

  /** Tells the store that this node's network works, which only Kubernetes has a place for. */
  abstract reportNetworkUp(): void;

  /** Tells the store how this node is, which only Kubernetes has a place for. It may be called at any rate. */
  reportHealth(_health: NodeHealth): void {}
}
