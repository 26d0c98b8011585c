import type { Attachment } from "../cni/attachment.ts";
import type { NetConf } from "../cni/call.ts";
import { BUILT_IN_DELEGATE, BUILT_IN_IPAM } from "../cni/plugin-names.ts";
import { bridgeNameOf } from "../config/bridge.ts";
import { delegateType } from "../config/flannel.ts";
import { setsIfValid } from "../config/host-local.ts";
import { Judge } from "../ipam/liveness.ts";
import type { AddressesInUse } from "../ipam/store/addresses-in-use.ts";
import { type LeaseFiles, leaseFilesOf } from "../ipam/store/lease-files.ts";
import { type LeaseStore, withLeaseStore, withStoreForCleanup } from "../ipam/store/store.ts";
import { Nftables } from "../netlink/nftables/connection.ts";
import type { Link } from "../netlink/route/link.ts";
import { type Netlink, NETLINK_ROUTE, openNetlink } from "../netlink/socket.ts";
import { HostTables } from "../rules/writer/host-tables.ts";
import type { PortHost } from "./host-ports/port-host.ts";
import type { SavedConfigs } from "./saved-configs/saved-configs.ts";
import { noKnownOwners } from "./veths/address-holders.ts";
import { findNewVethOf } from "./veths/identity.ts";
import { VethInventory } from "./veths/inventory.ts";
import { PeerReader } from "./veths/peer-addresses.ts";

/** One network's bridge and leases on the host, and the sockets that reach them. No config is too broken to give one. */
export class HostNetwork {
  /** bridge's config. Under flannel, that is the one rendered for the delegate. */
  readonly conf: NetConf;
  /** Undefined for a bridge with no flannel above it, which saves no configs. */
  readonly savedConfigs: SavedConfigs | undefined;
  readonly bridge: string;
  /** Undefined unless the IPAM is our own. */
  readonly files: LeaseFiles | undefined;
  readonly socket: Netlink;
  readonly nft = new Nftables();
  readonly tables = new HostTables(this.nft);
  /** The veth that this process has made, if it is an ADD. It is no sign that an earlier pod of the same owner lives. */
  newVethIndex = 0;
  /** Whether the lease index had to be rebuilt, which is the sign that another program has been at the leases. */
  hasRebuiltIndex = false;

  constructor(conf: NetConf, savedConfigs: SavedConfigs | undefined) {
    this.conf = conf;
    this.savedConfigs = savedConfigs;
    this.bridge = bridgeNameOf(conf);
    this.files = conf.root.peek("ipam").peek("type").stringOr("") === BUILT_IN_IPAM ? leaseFilesOf(conf) : undefined;
    this.socket = openNetlink(NETLINK_ROUTE);
  }

  [Symbol.dispose](): void {
    this.nft.close();
    this.socket.close();
  }

  /** This host as the code for host ports needs it. */
  portHost(): PortHost {
    return { tables: this.tables, routes: this.socket, knownOwner: noKnownOwners() };
  }

  inventory(): VethInventory {
    return new VethInventory(this.socket, this.newVethIndex);
  }

  readAddressesInUse(): AddressesInUse {
    return this.inventory().addressesInUse(this.bridge);
  }

  /**
   * A teardown holds no lock for most of its time, so a slow one may be overtaken by a new ADD of the same owner. This
   * is that ADD's veth. From the moment it exists, whatever names the owner may be the new pod's.
   */
  newVethOf(owner: Attachment): Link | undefined {
    const veth = findNewVethOf(this.socket, owner);
    if (veth === undefined || veth.index === this.newVethIndex) return undefined;
    return new PeerReader(this.socket).read(veth).isDying ? undefined : veth;
  }

  isBack(owner: Attachment): boolean {
    return this.newVethOf(owner) !== undefined;
  }

  judge(files: LeaseFiles, inUse: AddressesInUse): Judge {
    return new Judge(files, setsIfValid(this.conf), inUse, (owner) => this.isAttachedElsewhere(owner));
  }

  /** Whether flannel may have given the owner to another delegate or bridge, where this network does not look. */
  isAttachedElsewhere(owner: Attachment): boolean {
    const saved = this.savedConfigs;
    if (saved === undefined) return false;
    const configs: NetConf[] = owner.containerId === "" ? [this.conf] : [this.conf, ...saved.allConfigs(owner)];
    return configs.some((conf) => delegateType(conf) !== BUILT_IN_DELEGATE || bridgeNameOf(conf) !== this.bridge);
  }

  /** Runs `work` under the lease lock, which every other call of the network waits for. It must start no program. */
  withLeases<T>(files: LeaseFiles, work: (store: LeaseStore) => T): T {
    return withLeaseStore(
      files,
      () => this.readAddressesInUse(),
      (store) => {
        const outcome = work(store);
        if (store.wasRebuilt) this.hasRebuiltIndex = true;
        return outcome;
      },
    );
  }

  /** The same for DEL and GC. `work` is skipped if the IPAM is not our own, or if no store exists or can be made. */
  withLeasesForCleanup(work: (store: LeaseStore) => void): void {
    const files = this.files;
    if (files === undefined) return;
    withStoreForCleanup(
      files,
      () => this.readAddressesInUse(),
      (store) => {
        work(store);
        if (store.wasRebuilt) this.hasRebuiltIndex = true;
      },
    );
  }
}
