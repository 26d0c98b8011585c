// One sync: makes the kernel match the wanted state. It runs in a forked child that has a deadline and may be killed at
// any instant, so it may block and keep memory, but it must leave nothing that the next sync cannot mend.
import type { Prefix } from "../ip/prefix.ts";
import { type DeviceIdentity, NO_IDENTITY } from "../overlay/announcement.ts";
import type { NetworkConfig } from "../overlay/network.ts";
import type { Peer } from "../overlay/peer.ts";
import type { FirewallOptions } from "./options.ts";
import type { Uplink } from "./uplink/choose-uplink.ts";

export interface WantedState {
  readonly config: NetworkConfig;
  /**
   * This node's subnets, one for each network. They are empty in the first sync under etcd, which gives a node its
   * subnets only in return for its announcement: that sync makes the device and no more.
   */
  readonly subnets: readonly Prefix[];
  readonly uplink: Uplink;
  /** What the store says that this node announced before. A device that has to be made anew takes this MAC. */
  readonly announced: DeviceIdentity;
  /** They are empty until this node is announced and subnet.env has had its turn. */
  readonly peers: readonly Peer[];
  /** Whether `peers` is known to be all of them. Unless it is, no entry of any other peer may be removed. */
  readonly isWhole: boolean;
  readonly firewall: FirewallOptions;
}

export interface SyncReport {
  /** The MTU for pods. It is 0 if the device could not be made, and then nothing is announced. */
  readonly mtu: number;
  /** What the devices have now, to be announced. */
  readonly identity: DeviceIdentity;
  /** What could not be done, each with its remedy. Any of them makes the daemon unready, and brings another sync. */
  readonly failures: readonly string[];
  /** What the operator should know, though the sync has succeeded. Each is logged once. */
  readonly warnings: readonly string[];
}

export function failedSync(failure: string): SyncReport {
  return { mtu: 0, identity: NO_IDENTITY, failures: [failure], warnings: [] };
}

/** An error that this throws counts as a failure of the whole sync. */
export function sync(wanted: WantedState): SyncReport {
  const { config, uplink, firewall } = wanted;
  if (config.backend.type !== "alloc") {
    return failedSync(`this build cannot program the ${config.backend.type} backend; use upstream's flanneld`);
  }
  const wantsRules = firewall.masquerades || firewall.addsForwardRules || firewall.addsBlackholeRoute;
  const warnings = wantsRules ? ["this build writes no masquerade rules, forward rules or blackhole route"] : [];
  // Under alloc, another program routes the subnets: there is no device, and pods get the uplink's whole MTU.
  return { mtu: uplink.mtu, identity: NO_IDENTITY, failures: [], warnings };
}
