// Where an ADD gets its addresses: from nowhere, from our own host-local, or from another plugin.
import { AddressReservations } from "../../attachments/veths/address-reservations.ts";
import type { HostNetwork } from "../../attachments/host-network.ts";
import { markHostNamespace } from "../../attachments/veths/other-hosts.ts";
import { describeDoubt, findRoom, removeLeaselessOwners } from "../../attachments/reclaim.ts";
import { type Remains, teardown } from "../../attachments/teardown.ts";
import { podName } from "../../cni/args.ts";
import type { Call } from "../../cni/call.ts";
import { findPlugin, parsePluginResult, runPlugin } from "../../cni/delegate.ts";
import { CniError, DECODING_FAILURE, TRY_AGAIN_LATER } from "../../cni/errors.ts";
import { BUILT_IN_IPAM } from "../../cni/plugin-names.ts";
import { addresslessLegacyResult } from "../../cni/result-parse.ts";
import { type Dns, emptyResult, type IpConfig, type Result } from "../../cni/result.ts";
import type { Undo } from "../../cni/undo.ts";
import { resultShape } from "../../cni/versions.ts";
import type { BridgeConfig } from "../../config/bridge.ts";
import { type IpamConfig, parseIpamConfig } from "../../config/host-local.ts";
import type { Prefix } from "../../ip/prefix.ts";
import {
  allocate,
  type Allocation,
  type AllocationRequest,
  earlierLeasesOf,
  giveUp,
  ipConfigOf,
} from "../../ipam/allocate.ts";
import { requestedAddresses } from "../../ipam/requests.ts";
import { readResolvConf } from "../../ipam/resolv-conf.ts";
import { LeaseFiles } from "../../ipam/store/lease-files.ts";
import { writeRecord } from "../../ipam/store/records.ts";
import type { LeaseStore } from "../../ipam/store/store.ts";
import { bootId, ownNamespaceInode } from "../../sys/namespace.ts";
import { gatewaysOf, validateAddressing } from "./addressing.ts";

/** The subclasses' constructors refuse a bad config, before anything is changed. */
export abstract class PodIpam {
  readonly call: Call;

  constructor(call: Call) {
    this.call = call;
  }

  /** Notes in `made` or `undo` how to give back what it takes, and nothing older. */
  abstract assign(host: HostNetwork, made: Remains, undo: Undo): Result;

  /** The gateways of every range, where they can be known. */
  possibleGateways(): Prefix[] {
    return [];
  }
}

/** For a pod that is attached at layer 2 only. */
class NoIpam extends PodIpam {
  assign(_host: HostNetwork, _made: Remains, _undo: Undo): Result {
    return emptyResult(this.call.conf.version);
  }
}

/** An address from each range stands for all that the range can give. */
export function sampleAddresses(config: IpamConfig): IpConfig[] {
  return config.sets.flatMap((set) => set.ranges.map((range) => ipConfigOf(range.start, set)));
}

const RECLAIM_TIMEOUT_SECONDS = 60;

/** The outcome of one turn under the lease lock: the pod's addresses, or dead pods that must go first. */
interface Turn {
  readonly ips: readonly IpConfig[];
  readonly inTheWay: Remains | undefined;
}

class BuiltInIpam extends PodIpam {
  readonly #config: IpamConfig;
  readonly #request: AllocationRequest;
  readonly #dns: Dns;

  constructor(call: Call, bridge: BridgeConfig) {
    super(call);
    const config = parseIpamConfig(call.conf);
    validateAddressing(bridge, sampleAddresses(config), config.routes);
    this.#config = config;
    const requested = requestedAddresses(call, config.sets);
    this.#request = { owner: call.attachment, sets: config.sets, requested, isExclusive: true };
    this.#dns = readResolvConf(config.resolvConf);
  }

  #record(host: HostNetwork, store: LeaseStore, allocation: Allocation, made: Remains): void {
    const owner = this.call.attachment;
    const leases = allocation.written;
    made.pickLeases = (locked) =>
      locked.leasesOf(owner).filter((lease) => leases.some((written) => written.address.equals(lease.address)));
    writeRecord(store.files, {
      kind: "bridge",
      owner,
      pod: podName(this.call.args),
      bootId: bootId(),
      hostNamespace: ownNamespaceInode(),
      hostName: markHostNamespace(),
      vethIndex: host.newVethIndex,
      leases,
    });
  }

  #takeTurn(host: HostNetwork, store: LeaseStore, made: Remains): Turn {
    const earlier = earlierLeasesOf(store, this.call.attachment);
    if (earlier.length > 0) {
      const inTheWay = findRoom(host, store, (lease) => earlier.some((own) => own.address.equals(lease.address)));
      if (inTheWay !== undefined) return { ips: [], inTheWay };
    }

    const reserved = new AddressReservations(host.socket, this.call.attachment, host.newVethIndex);
    const allocation = allocate(store, this.#request, earlier, {
      reserve: (address) => reserved.reserve(address),
      releaseAll: () => {
        reserved.releaseAll();
      },
    });
    const obstacle = allocation.obstacle;
    if (obstacle === undefined) {
      this.#record(host, store, allocation, made);
      return { ips: allocation.ips, inTheWay: undefined };
    }
    const inTheWay = findRoom(host, store, obstacle.isInTheWay);
    if (inTheWay !== undefined) return { ips: [], inTheWay };
    throw giveUp(store, allocation, obstacle, describeDoubt(host, store, obstacle.isInTheWay));
  }

  assign(host: HostNetwork, made: Remains, _undo: Undo): Result {
    const { dataDir, network, routes } = this.#config;
    const files = new LeaseFiles(dataDir, network);
    // Another ADD may take the address that we have freed, and we then go round again.
    const deadline = performance.now() + RECLAIM_TIMEOUT_SECONDS * 1000;
    while (performance.now() < deadline) {
      const { ips, inTheWay } = host.withLeases(files, (store) => this.#takeTurn(host, store, made));
      if (inTheWay === undefined) {
        removeLeaselessOwners(host);
        return { version: this.call.conf.version, interfaces: [], ips, routes, dns: this.#dns };
      }
      teardown(host, inTheWay);
    }
    const problem = `timed out after ${RECLAIM_TIMEOUT_SECONDS} s taking back the addresses of dead pods`;
    throw new CniError(TRY_AGAIN_LATER, problem, "`flannelette gc` takes them all back");
  }

  override possibleGateways(): Prefix[] {
    return gatewaysOf(sampleAddresses(this.#config));
  }
}

class ExternalIpam extends PodIpam {
  readonly #bridge: BridgeConfig;

  constructor(call: Call, bridge: BridgeConfig) {
    super(call);
    this.#bridge = bridge;
    findPlugin(bridge.ipamType, call.pluginPath, "ipam.type");
  }

  assign(_host: HostNetwork, _made: Remains, undo: Undo): Result {
    const type = this.#bridge.ipamType;
    const output = runPlugin(type, "ADD", this.call);
    undo.add("addresses", () => void runPlugin(type, "DEL", this.call));
    const result = parsePluginResult(type, output, this.call);
    if (result.ips.length === 0) {
      throw new CniError(DECODING_FAILURE, "IPAM plugin returned missing IP config", `ipam: ${type} gave no address`);
    }
    validateAddressing(this.#bridge, result.ips, result.routes);
    return result;
  }
}

export function podIpamFor(call: Call, config: BridgeConfig): PodIpam {
  if (config.ipamType === BUILT_IN_IPAM) return new BuiltInIpam(call, config);
  if (config.ipamType !== "") return new ExternalIpam(call, config);
  if (resultShape(call.conf.version) === "legacy") throw addresslessLegacyResult();
  return new NoIpam(call);
}
