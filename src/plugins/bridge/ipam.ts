// Gets an ADD its addresses, from our own host-local or from another plugin. A pod at layer 2 only gets none.
import type { HostNetwork } from "../../attachments/host-network.ts";
import { describeDoubt, planReclaim, removeLeaselessOwners } from "../../attachments/reclaim.ts";
import { type TeardownPlan, teardown } from "../../attachments/teardown.ts";
import { AddressReservations } from "../../attachments/veths/address-reservations.ts";
import { markHostNamespace } from "../../attachments/veths/other-hosts.ts";
import { podName } from "../../cni/args.ts";
import type { Call } from "../../cni/call.ts";
import { findPlugin, parsePluginResult, runPlugin } from "../../cni/delegate.ts";
import { CniError, DECODING_FAILURE, TRY_AGAIN_LATER } from "../../cni/errors.ts";
import { BUILT_IN_IPAM } from "../../cni/plugin-names.ts";
import { addresslessLegacyResult } from "../../cni/result-parse.ts";
import { emptyResult, type IpConfig, type Result } from "../../cni/result.ts";
import type { Undo } from "../../cni/undo.ts";
import { resultShape } from "../../cni/versions.ts";
import type { BridgeConfig } from "../../config/bridge.ts";
import { type IpamConfig, parseIpamConfig } from "../../config/host-local.ts";
import type { Prefix } from "../../ip/prefix.ts";
import {
  allocate,
  type AllocationRequest,
  earlierLeasesOf,
  abandonAllocation,
  ipConfigOf,
} from "../../ipam/allocate.ts";
import { requestedAddresses } from "../../ipam/requests.ts";
import { readResolvConf } from "../../ipam/resolv-conf.ts";
import { LeaseFiles } from "../../ipam/store/lease-files.ts";
import { writeRecord } from "../../ipam/store/records.ts";
import type { LeaseStore } from "../../ipam/store/store.ts";
import { bootId, ownNamespaceInode } from "../../sys/namespace.ts";
import { gatewaysOf, validateAddressing } from "./addressing.ts";

const RECLAIM_TIMEOUT_SECONDS = 60;

export interface PodIpam {
  /** Takes the addresses, and notes in `plan` or `undo` how to give back those and no older ones. */
  readonly assign: (host: HostNetwork, plan: TeardownPlan, undo: Undo) => Result;
  /** Lists the gateways of every range, if they can be known. */
  readonly possibleGateways: () => Prefix[];
}

/** Returns one address from each range, which stands for all that the range can give. */
function sampleAddresses(config: IpamConfig): IpConfig[] {
  return config.sets.flatMap((set) => set.ranges.map((range) => ipConfigOf(range.start, set)));
}

/** The outcome of one attempt under the lease lock: the pod's addresses, or dead pods that must go first. */
interface LeaseAttempt {
  readonly ips: readonly IpConfig[];
  readonly deadPods: TeardownPlan | undefined;
}

function tryToLease(
  host: HostNetwork,
  store: LeaseStore,
  call: Call,
  request: AllocationRequest,
  plan: TeardownPlan,
): LeaseAttempt {
  const owner = call.attachment;
  const earlier = earlierLeasesOf(store, owner);
  if (earlier.length > 0) {
    const deadPods = planReclaim(host, store, (lease) => earlier.some((own) => own.address.equals(lease.address)));
    if (deadPods !== undefined) return { ips: [], deadPods };
  }

  const reserved = new AddressReservations(host.socket, owner, host.newVethIndex);
  const allocation = allocate(store, request, earlier, {
    reserve: (address) => reserved.reserve(address),
    releaseAll: () => reserved.releaseAll(),
  });
  const obstacle = allocation.obstacle;
  if (obstacle !== undefined) {
    const deadPods = planReclaim(host, store, obstacle.isInTheWay);
    if (deadPods !== undefined) return { ips: [], deadPods };
    throw abandonAllocation(store, allocation, obstacle, describeDoubt(host, store, obstacle.isInTheWay));
  }

  const leases = allocation.written;
  plan.pickLeases = (locked) =>
    locked.leasesOf(owner).filter((lease) => leases.some((written) => written.address.equals(lease.address)));
  writeRecord(store.files, {
    kind: "bridge",
    owner,
    pod: podName(call.args),
    bootId: bootId(),
    hostNamespace: ownNamespaceInode(),
    hostName: markHostNamespace(),
    vethIndex: host.newVethIndex,
    leases,
  });
  return { ips: allocation.ips, deadPods: undefined };
}

function builtInIpam(call: Call, bridge: BridgeConfig): PodIpam {
  const config = parseIpamConfig(call.conf);
  const { sets, routes } = config;
  validateAddressing(bridge, sampleAddresses(config), routes);
  const requested = requestedAddresses(call, sets);
  const request: AllocationRequest = { owner: call.attachment, sets, requested, isExclusive: true };
  const dns = readResolvConf(config.resolvConf);
  const assign = (host: HostNetwork, plan: TeardownPlan, _undo: Undo): Result => {
    const files = new LeaseFiles(config.dataDir, config.network);
    // Another ADD may take the address that we have freed, and we then go round again.
    const deadline = performance.now() + RECLAIM_TIMEOUT_SECONDS * 1000;
    while (performance.now() < deadline) {
      const { ips, deadPods } = host.withLeases(files, (store) => tryToLease(host, store, call, request, plan));
      if (deadPods === undefined) {
        removeLeaselessOwners(host);
        return { version: call.conf.version, interfaces: [], ips, routes, dns };
      }
      teardown(host, deadPods);
    }
    const problem = `timed out after ${RECLAIM_TIMEOUT_SECONDS} s taking back the addresses of dead pods`;
    throw new CniError(TRY_AGAIN_LATER, problem, "`flannelette gc` takes them all back");
  };
  return { assign, possibleGateways: () => gatewaysOf(sampleAddresses(config)) };
}

function externalIpam(call: Call, bridge: BridgeConfig): PodIpam {
  const type = bridge.ipamType;
  findPlugin(type, call.pluginPath, "ipam.type");
  const assign = (_host: HostNetwork, _plan: TeardownPlan, undo: Undo): Result => {
    const output = runPlugin(type, "ADD", call);
    undo.add("addresses", () => void runPlugin(type, "DEL", call));
    const result = parsePluginResult(type, output, call);
    if (result.ips.length === 0) {
      throw new CniError(DECODING_FAILURE, "IPAM plugin returned missing IP config", `ipam: ${type} gave no address`);
    }
    validateAddressing(bridge, result.ips, result.routes);
    return result;
  };
  return { assign, possibleGateways: (): Prefix[] => [] };
}

/** Picks the IPAM, and refuses a bad config before anything is changed. */
export function podIpamFor(call: Call, config: BridgeConfig): PodIpam {
  if (config.ipamType === BUILT_IN_IPAM) return builtInIpam(call, config);
  if (config.ipamType !== "") return externalIpam(call, config);
  if (resultShape(call.conf.version) === "legacy") throw addresslessLegacyResult();
  return { assign: (_host, _plan, _undo) => emptyResult(call.conf.version), possibleGateways: (): Prefix[] => [] };
}
