// The gateway addresses on the bridge, and what to do about others that are there.
import { CniError, INVALID_CONFIG, TRY_AGAIN_LATER } from "../../cni/errors.ts";
import { quoted, warn } from "../../cni/messages.ts";
import { withContext } from "../../cni/steps.ts";
import type { BridgeConfig } from "../../config/bridge.ts";
import { FAMILIES, type Family } from "../../ip/address.ts";
import { isAmong, type Prefix, prefixList } from "../../ip/prefix.ts";
import { deleteAddress, listAddressesOf, newAddress } from "../../netlink/route/address.ts";
import type { Link } from "../../netlink/route/link.ts";
import { EADDRNOTAVAIL, EEXIST } from "../../sys/errno.ts";
import type { HostNetwork } from "../host-network.ts";
import type { HostVeth } from "../veths/inventory.ts";
import { ensureForwarding } from "./forwarding.ts";

/** Whether another address is in a gateway's way: any IPv4 address is, and an IPv6 address whose subnet overlaps. */
function conflictsWith(gateway: Prefix, other: Prefix): boolean {
  return gateway.address.family === 4 || gateway.overlaps(other);
}

/**
 * Whether `other` must make way for a gateway that is missing. flannel owns its bridge, so there an IPv6 gateway of
 * another subnet goes too: it is not in the way, but it swallows traffic for the node that has that subnet now.
 */
export function isSuperseded(other: Prefix, gateway: Prefix, ownsBridge: boolean): boolean {
  if (other.address.family !== gateway.address.family) return false;
  return conflictsWith(gateway, other) || (ownsBridge && other.address.equals(other.first().next()));
}

/** Whether a port's pod needs the old gateway. Our own running ADDs and pods of the new subnet do not. */
function needsOldAddress(port: HostVeth, gateway: Prefix): boolean {
  if (!port.isOurs) return true;
  const alias = port.alias;
  if (alias === undefined) return false;
  return !alias.addresses.some((address) => address.length === gateway.length && gateway.contains(address.address));
}

class GatewayLink {
  readonly #host: HostNetwork;
  readonly #config: BridgeConfig;
  readonly #ownsBridge: boolean;
  readonly #link: Link;
  /** Returns every gateway that this config can give a pod. They may share the link. */
  readonly #own: () => Prefix[];

  constructor(host: HostNetwork, config: BridgeConfig, ownsBridge: boolean, link: Link, own: () => Prefix[]) {
    this.#ownsBridge = ownsBridge;
    this.#host = host;
    this.#config = config;
    this.#link = link;
    this.#own = own;
  }

  #addresses(family: Family): Prefix[] {
    const all = listAddressesOf(this.#host.socket, this.#link.index, family);
    return all.filter((entry) => entry.isGlobal || family === 4).map((entry) => entry.prefix);
  }

  #remove(addresses: readonly Prefix[]): void {
    for (const address of addresses)
      this.#host.socket.changeUnless(EADDRNOTAVAIL, `remove ${address.text}`, deleteAddress(this.#link.index, address));
  }

  #refusal(gateway: Prefix, conflicts: readonly Prefix[], pods: number): CniError {
    const name = this.#link.name;
    const problem = `${quoted(name)} already has an IP address different from ${gateway.text}`;
    const force = `set ${this.#config.options.get("forceAddress").path} to true`;
    const found = `it has ${prefixList(conflicts)}`;
    if (!this.#ownsBridge) {
      return new CniError(INVALID_CONFIG, problem, `${found}: remove that, choose another bridge, or ${force}`);
    }
    const attached = `${found}, and ${pods} ${pods === 1 ? "pod is" : "pods are"} still attached`;
    const remedy = `delete them (drain the node) and the next ADD replaces the address, or ${force}, which cuts them off`;
    return new CniError(TRY_AGAIN_LATER, problem, `the node's subnet has changed: ${attached}; ${remedy}`);
  }

  /** Removes the gateway of flannel's earlier subnet, or throws while a pod still needs it. */
  #retire(gateway: Prefix, others: readonly Prefix[], conflicts: readonly Prefix[]): void {
    const old = others.filter((other) => isSuperseded(other, gateway, true));
    if (old.length === 0) return;
    const inventory = this.#host.inventory();
    const pods = inventory.portsOf(this.#host.bridge).filter((port) => needsOldAddress(port, gateway)).length;
    if (pods === 0 && inventory.isComplete) {
      this.#remove(old);
      warn(`the node's subnet has changed: replaced ${prefixList(old)} on ${this.#link.name} with ${gateway.text}`);
    } else if (this.#addresses(gateway.address.family).some((address) => isAmong(address, conflicts))) {
      // The addresses were read again, because another ADD may have replaced them meanwhile.
      throw this.#refusal(gateway, conflicts, pods);
    }
  }

  ensure(gateway: Prefix): void {
    const present = this.#addresses(gateway.address.family);
    if (isAmong(gateway, present)) return;
    const own = this.#own();
    const others = present.filter((address) => !isAmong(address, own));
    const conflicts = others.filter((other) => conflictsWith(gateway, other));
    if (this.#config.forceAddress) this.#remove(conflicts);
    else if (this.#ownsBridge) this.#retire(gateway, others, conflicts);
    else if (conflicts.length > 0) throw this.#refusal(gateway, conflicts, 0);
    this.#host.socket.changeUnless(EEXIST, `add ${gateway.text}`, newAddress(this.#link.index, gateway, false));
  }
}

/** Puts the pod's gateways on `link`, and turns forwarding on for their families. */
export function ensureGateways(
  host: HostNetwork,
  config: BridgeConfig,
  ownsBridge: boolean,
  link: Link,
  gateways: readonly Prefix[],
  otherOwnGateways: () => Prefix[],
): void {
  const target = new GatewayLink(host, config, ownsBridge, link, () => [...gateways, ...otherOwnGateways()]);
  for (const family of FAMILIES) {
    const wanted = gateways.filter((gateway) => gateway.address.family === family);
    for (const gateway of wanted) {
      withContext("failed to set bridge addr", () => {
        target.ensure(gateway);
      });
    }
    if (wanted.length > 0) ensureForwarding(host.socket, family);
  }
}
