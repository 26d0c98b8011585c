import type { NetConf } from "../cni/call.ts";
import type { AddressesInUse } from "../ipam/addresses-in-use.ts";
import { leaseFilesOf } from "../ipam/config.ts";
import type { LeaseFiles } from "../ipam/store/lease-files.ts";
import { Nftables } from "../netlink/nftables/connection.ts";
import { type Netlink, NETLINK_ROUTE, openNetlink } from "../netlink/socket.ts";
import type { Caller } from "../plugins/bridge/caller.ts";
import { bridgeNameOf, BUILT_IN_IPAM, isOwnMainPlugin } from "../plugins/bridge/config.ts";
import { VethInventory } from "./veth-inventory.ts";

/** One network's place on the host, and the sockets to reach it. No config is too broken to give one. */
export class HostNetwork {
  readonly conf: NetConf;
  readonly caller: Caller;
  readonly bridge: string;
  /** Undefined unless the IPAM is our own. */
  readonly files: LeaseFiles | undefined;
  /** The IPAM plugin to run, or "". */
  readonly externalIpam: string;
  readonly socket: Netlink;
  readonly nft = new Nftables();
  /** The veth that this ADD made, which is no evidence of an earlier pod. */
  newVethIndex = 0;

  constructor(conf: NetConf, caller: Caller) {
    const ipamType = conf.root.peek("ipam").peek("type").stringOr("");
    this.conf = conf;
    this.caller = caller;
    this.bridge = bridgeNameOf(conf);
    this.files = ipamType === BUILT_IN_IPAM ? leaseFilesOf(conf) : undefined;
    this.externalIpam = ipamType === BUILT_IN_IPAM || isOwnMainPlugin(ipamType) ? "" : ipamType;
    this.socket = openNetlink(NETLINK_ROUTE);
  }

  [Symbol.dispose](): void {
    this.nft.close();
    this.socket.close();
  }

  inventory(): VethInventory {
    return new VethInventory(this.socket, this.newVethIndex);
  }

  readAddressesInUse(): AddressesInUse {
    return this.inventory().addressesInUse(this.bridge);
  }
}
