// Where an ADD gets its addresses: from nowhere, from our own host-local, or from another plugin.
import type { HostNetwork } from "../../attachments/host-network.ts";
import { reclaim, withLeases } from "../../attachments/reclaim.ts";
import { podName } from "../../cni/args.ts";
import type { Call } from "../../cni/call.ts";
import { findPlugin, parsePluginResult, runPlugin } from "../../cni/delegate.ts";
import { CniError, DECODING_FAILURE } from "../../cni/errors.ts";
import { addresslessLegacyResult } from "../../cni/result-parse.ts";
import { type Dns, emptyResult, type IpConfig, type Result } from "../../cni/result.ts";
import { resultShape } from "../../cni/versions.ts";
import type { Address } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { Allocation, ipConfigOf } from "../../ipam/allocate.ts";
import { type IpamConfig, parseIpamConfig } from "../../ipam/config.ts";
import { requestedAddresses } from "../../ipam/requests.ts";
import { readResolvConf } from "../../ipam/resolv-conf.ts";
import { removeRecord, writeRecord } from "../../ipam/store/records.ts";
import { claimSubnets } from "../../ipam/store/subnet-claims.ts";
import { bootId, ownNamespaceInode } from "../../sys/namespace.ts";
import { gatewaysOf, validateAddressing } from "./addressing.ts";
import { type BridgeConfig, BUILT_IN_IPAM } from "./config.ts";

/** Layer 2 only. The subclasses' constructors refuse a bad config, before anything is changed. */
export class PodIpam {
  readonly call: Call;

  constructor(call: Call) {
    this.call = call;
  }

  assign(_host: HostNetwork): Result {
    return emptyResult(this.call.conf.version);
  }

  /** Gives back what `assign` took, if anything, and nothing older. */
  release(_host: HostNetwork): void {}

  /** The gateways of every range, where they can be known. */
  possibleGateways(): Prefix[] {
    return [];
  }
}

/** An address from each range stands for all that the range can give. */
export function sampleAddresses(config: IpamConfig): IpConfig[] {
  return config.sets.flatMap((set) => set.ranges.map((range) => ipConfigOf(range.start, set)));
}

class BuiltInIpam extends PodIpam {
  readonly #config: IpamConfig;
  readonly #requests: readonly Address[];
  readonly #dns: Dns;
  #taken: Address[] = [];

  constructor(call: Call, bridge: BridgeConfig) {
    super(call);
    const config = parseIpamConfig(call.conf);
    validateAddressing(bridge, sampleAddresses(config), config.routes);
    this.#config = config;
    this.#requests = requestedAddresses(call, config.sets);
    this.#dns = readResolvConf(config.resolvConf);
  }

  override assign(host: HostNetwork): Result {
    const { files, sets, routes } = this.#config;
    const owner = this.call.attachment;
    const pod = podName(this.call.args);
    const hostNamespace = ownNamespaceInode();
    const thisBoot = bootId();
    const ips = withLeases(host, files, (store) => {
      claimSubnets(store, sets);
      const allocation = new Allocation(store, owner, (isInTheWay) => void reclaim(host, store, isInTheWay), true);
      allocation.run(sets, this.#requests, () => {
        const leases = allocation.written;
        writeRecord(files, {
          kind: "bridge",
          owner,
          pod,
          bootId: thisBoot,
          hostNamespace,
          vethIndex: host.newVethIndex,
          leases,
        });
      });
      this.#taken = allocation.written.map((lease) => lease.address);
      return allocation.ips;
    });
    return { version: this.call.conf.version, interfaces: [], ips, routes, dns: this.#dns };
  }

  override release(host: HostNetwork): void {
    if (this.#taken.length === 0) return;
    const owner = this.call.attachment;
    withLeases(host, this.#config.files, (store) => {
      for (const lease of store.leasesOf(owner)) {
        if (this.#taken.some((address) => address.equals(lease.address))) store.remove(lease);
      }
      removeRecord(store.files, owner);
      return true;
    });
  }

  override possibleGateways(): Prefix[] {
    return gatewaysOf(sampleAddresses(this.#config));
  }
}

class ExternalIpam extends PodIpam {
  readonly #bridge: BridgeConfig;
  #hasAssigned = false;

  constructor(call: Call, bridge: BridgeConfig) {
    super(call);
    this.#bridge = bridge;
    findPlugin(bridge.ipamType, call.pluginPath, "ipam.type");
  }

  override assign(_host: HostNetwork): Result {
    const type = this.#bridge.ipamType;
    const output = runPlugin(type, "ADD", this.call);
    this.#hasAssigned = true;
    const result = parsePluginResult(type, output, this.call);
    if (result.ips.length === 0) {
      throw new CniError(DECODING_FAILURE, "IPAM plugin returned missing IP config", `ipam: ${type} gave no address`);
    }
    validateAddressing(this.#bridge, result.ips, result.routes);
    return result;
  }

  override release(_host: HostNetwork): void {
    if (this.#hasAssigned) runPlugin(this.#bridge.ipamType, "DEL", this.call);
  }
}

export function podIpamFor(call: Call, config: BridgeConfig): PodIpam {
  if (config.ipamType === BUILT_IN_IPAM) return new BuiltInIpam(call, config);
  if (config.ipamType !== "") return new ExternalIpam(call, config);
  if (resultShape(call.conf.version) === "legacy") throw addresslessLegacyResult();
  return new PodIpam(call);
}
