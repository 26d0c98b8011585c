// Gives a call its view of one network on the host.
import type { Attachment } from "../cni/attachment.ts";
import type { NetConf } from "../cni/call.ts";
import { BUILT_IN_DELEGATE, BUILT_IN_IPAM } from "../cni/plugin-names.ts";
import { bridgeNameOf } from "../config/bridge.ts";
import { delegateType } from "../config/flannel.ts";
import { setsIfValid } from "../config/host-local.ts";
import { LeaseJudge } from "../ipam/liveness.ts";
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
import { isLiveVeth } from "./veths/peer-addresses.ts";

/** One network's bridge and leases, and the sockets that reach them. The constructor accepts even a broken config. */
export class HostNetwork {
  /** The config of bridge. Under flannel, that is the one rendered for the delegate. */
  readonly conf: NetConf;
  /** Only flannel saves configs, so a standalone bridge has none. */
  readonly savedConfigs: SavedConfigs | undefined;
  readonly bridge: string;
  /** The lease files, if the IPAM is our own. */
  readonly files: LeaseFiles | undefined;
  readonly socket: Netlink;
  readonly nft = new Nftables();
  readonly tables = new HostTables(this.nft);
  /** The veth that this ADD has made, or 0. It is no sign that an earlier pod of the same owner lives. */
  newVethIndex = 0;
  /** Whether the lease index had to be rebuilt, which shows that another program has changed the leases. */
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
   * Finds the veth of a new ADD of the owner, which can overtake a teardown while that holds no lock. Once this veth
   * exists, whatever names the owner may be the new pod's.
   */
  newVethOf(owner: Attachment): Link | undefined {
    const veth = findNewVethOf(this.socket, owner);
    return this.isLive(veth) ? veth : undefined;
  }

  isLive(veth: Link | undefined): boolean {
    return isLiveVeth(this.socket, veth, this.newVethIndex);
  }

  isReadded(owner: Attachment): boolean {
    return this.newVethOf(owner) !== undefined;
  }

  judge(files: LeaseFiles, inUse: AddressesInUse): LeaseJudge {
    return new LeaseJudge(files, setsIfValid(this.conf), inUse, (owner) => this.isAttachedElsewhere(owner));
  }

  /** Whether flannel may have given the owner to another delegate or bridge, where this network does not look. */
  isAttachedElsewhere(owner: Attachment): boolean {
    const saved = this.savedConfigs;
    if (saved === undefined) return false;
    const configs: NetConf[] = owner.containerId === "" ? [this.conf] : [this.conf, ...saved.allConfigs(owner)];
    return configs.some((conf) => delegateType(conf) !== BUILT_IN_DELEGATE || bridgeNameOf(conf) !== this.bridge);
  }

  /** Runs `work` under the lease lock. Every other call of the network waits, so `work` must start no program. */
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

  /** Runs a clean-up under the lease lock. It is skipped if the IPAM is not ours, or no store exists or can be made. */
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
