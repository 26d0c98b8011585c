// The names that upstream's plugins give their rules and devices. Each is a prefix and the start of a SHA-512.
import { IFNAME_MAX } from "../cni/attachment.ts";
import { MAX_CHAIN_LENGTH } from "../config/firewall-options.ts";
import { sha512Hex } from "../sys/sha512.ts";

/** The length of each hash in the comment of upstream's nftables masquerade rule. */
export const COMMENT_HASH_LENGTH = 16;

/** The last hash is cached, since one call needs several names for a container, and hashing is slow. */
let lastHashed = "";
let lastHash = "";

/** Builds a name as upstream does: the prefix and the hash of network and container id, cut to `length`. */
function hashedName(prefix: string, length: number, network: string, containerId: string): string {
  const text = `${network}${containerId}`;
  if (text !== lastHashed) lastHash = sha512Hex(text);
  lastHashed = text;
  return `${prefix}${lastHash}`.slice(0, length);
}

/** Returns the name of bridge's iptables chain for a container. */
export function masqueradeChainOf(network: string, containerId: string): string {
  return hashedName("CNI-", MAX_CHAIN_LENGTH, network, containerId);
}

/** Whether a chain has a name that `masqueradeChainOf` could give. */
export function isMasqueradeChain(name: string): boolean {
  return name.length === MAX_CHAIN_LENGTH && name.startsWith("CNI-") && !name.slice("CNI-".length).includes("-");
}

export const IFB_PREFIX = "bwp";

/** Returns the name of bandwidth's ifb device for a container. */
export function ifbNameOf(network: string, containerId: string): string {
  return hashedName(IFB_PREFIX, IFNAME_MAX, network, containerId);
}

export const DNAT_CHAIN_PREFIX = "CNI-DN-";

/** Returns the name of portmap's iptables chain for a container. */
export function dnatChainOf(network: string, containerId: string): string {
  return hashedName(DNAT_CHAIN_PREFIX, MAX_CHAIN_LENGTH, network, containerId);
}

export function commentHashOf(text: string): string {
  return sha512Hex(text).slice(0, COMMENT_HASH_LENGTH);
}
