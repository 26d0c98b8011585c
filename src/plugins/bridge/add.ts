// ADD. The order matters to everyone who may have to clean up after it: the veth comes before the lease, so that an
// ADD under way is seen to be alive, and its alias comes before any rule, so that DEL knows what to look for.
import { HostNetwork } from "../../attachments/host-network.ts";
import { openPodNamespace } from "../../attachments/pod-namespace.ts";
import { validateArguments } from "../../cni/args.ts";
import type { Call } from "../../cni/call.ts";
import { CniError, describeError, IO_FAILURE } from "../../cni/errors.ts";
import { warn } from "../../cni/messages.ts";
import { type Interface, plainInterface, type Result } from "../../cni/result.ts";
import type { Address } from "../../ip/address.ts";
import { awaitHostLink } from "../../netlink/route/carrier.ts";
import { deleteLinkPromptly } from "../../netlink/route/link-removal.ts";
import type { Link, NamedLink } from "../../netlink/route/link.ts";
import { onlyOwners } from "../../rules/owner-filter.ts";
import type { Namespace } from "../../sys/namespace.ts";
import { completeAddressing, gatewaysOf } from "./addressing.ts";
import { ensureBridge } from "./bridge-device.ts";
import type { Caller } from "./caller.ts";
import { type BridgeConfig, parseBridgeConfig, requestedMac } from "./config.ts";
import { ensureGateways } from "./gateway.ts";
import { type PodIpam, podIpamFor } from "./ipam.ts";
import { PodInterface } from "./pod-interface.ts";
import { type AttachedPod, installRules, removeRules, setAlias } from "./rules.ts";
import { configurePort, createVeth } from "./veth.ts";
import { ensureVlanGateway } from "./vlan-gateway.ts";

export const KNOWN_ARGUMENTS: readonly string[] = ["MAC", "IP"];

/** One ADD. Making it checks all of the input and changes nothing. */
export class Attach {
  /** False after a failure that could not be undone in full, so that a DEL has work to do. */
  leftNothing = true;
  readonly #call: Call;
  readonly #caller: Caller;
  readonly #config: BridgeConfig;
  readonly #podMac: string;
  readonly #ipam: PodIpam;
  readonly #namespace: Namespace;
  /** Set once rules may exist. */
  #ruleAddresses: Address[] | undefined;

  constructor(call: Call, caller: Caller) {
    const config = parseBridgeConfig(call.conf, caller.optionsPath);
    validateArguments(call.args, KNOWN_ARGUMENTS);
    this.#call = call;
    this.#caller = caller;
    this.#config = config;
    this.#podMac = requestedMac(call);
    this.#ipam = podIpamFor(call, config);
    this.#namespace = openPodNamespace(call.netns);
  }

  [Symbol.dispose](): void {
    this.#namespace.file.close();
  }

  /** All or nothing, apart from the bridge and its addresses, which pods share. */
  run(): Result {
    const owner = this.#call.attachment;
    using host = new HostNetwork(this.#call.conf, this.#caller);
    const bridge = ensureBridge(host.socket, this.#config);
    const podEnd = { name: owner.ifName, mac: this.#podMac, mtu: this.#config.mtu };
    const veth = createVeth(host.socket, owner, bridge, podEnd, this.#namespace);
    host.newVethIndex = veth.index;
    try {
      return this.#connect(host, bridge, veth);
    } catch (error) {
      this.#undo(host, veth);
      throw error;
    }
  }

  #connect(host: HostNetwork, bridge: Link, veth: NamedLink): Result {
    const { attachment: owner, conf, netns } = this.#call;
    const config = this.#config;
    configurePort(host.socket, config, bridge, veth);
    using podEnd = new PodInterface(this.#namespace, owner.ifName, config);
    // A new carrier has the kernel flood the bridge with IPv6 announcements, holding its network lock. It can do that
    // while we are busy with files, unless something must be in place before the pod's first frame.
    if (!config.disableContainerInterface && !config.macSpoofCheck && !config.portIsolation) podEnd.bringUp();

    const assigned = this.#ipam.assign(host);
    const addressing = completeAddressing(config, conf.version, assigned);
    const pod: AttachedPod = { owner, veth, addresses: addressing.ips.map((ip) => ip.address) };
    setAlias(host, config, pod, config.masquerade);

    const hasVlanGateway = config.isGateway && config.vlans.access !== 0;
    const gatewayLink = hasVlanGateway ? ensureVlanGateway(host.socket, config, bridge) : bridge;
    if (config.isGateway) {
      ensureGateways(host, config, gatewayLink, gatewaysOf(addressing.ips), () => this.#ipam.possibleGateways());
    }

    if (config.macSpoofCheck || config.masquerade !== "none") {
      this.#ruleAddresses = pod.addresses.map((prefix) => prefix.address);
      installRules(host, config, pod, podEnd.link.mac);
    }
    if (!config.disableContainerInterface) {
      podEnd.bringUp();
      podEnd.configure(addressing);
      awaitForwarding(host, veth, bridge, gatewayLink);
      podEnd.announce();
    }

    const interfaces: Interface[] = [
      plainInterface(bridge.name, bridge.mac, ""),
      plainInterface(veth.name, veth.mac, ""),
      plainInterface(owner.ifName, podEnd.link.mac, netns),
    ];
    if (hasVlanGateway) interfaces.push(plainInterface(gatewayLink.name, gatewayLink.mac, ""));
    const dns = config.dns ?? assigned.dns;
    return { version: conf.version, interfaces, ips: addressing.ips, routes: addressing.routes, dns };
  }

  /** In DEL's order, not in reverse: the address must not be free while a link still answers for it. */
  #undo(host: HostNetwork, veth: NamedLink): void {
    const owner = this.#call.attachment;
    const ruleAddresses = this.#ruleAddresses;
    try {
      deleteLinkPromptly(host.socket, veth.index);
      if (ruleAddresses !== undefined) {
        const filter = onlyOwners(owner.network, [owner]);
        removeRules(host, filter, ruleAddresses, this.#config.masquerade !== "none");
      }
      this.#ipam.release(host);
    } catch (error) {
      this.leftNothing = false;
      warn(`could not undo the failed ADD, so it needs a DEL: ${describeError(error)}`);
    }
  }
}

/** The kernel acts on a new carrier a little later. Until then the bridge drops what the pod sends. */
function awaitForwarding(host: HostNetwork, veth: NamedLink, bridge: Link, gatewayLink: Link): void {
  if (!awaitHostLink(host.socket, veth.index)) {
    throw new CniError(IO_FAILURE, "bridge port in error state: down", `${veth.name} did not get a carrier`);
  }
  // The first port gives the bridge its carrier. With spanning tree that takes half a minute, and is not waited for.
  if (!gatewayLink.isRunning && !bridge.runsStp) awaitHostLink(host.socket, gatewayLink.index);
}
