// The parts of a Kubernetes Node that flannel uses, and the annotations through which it announces a node.
import { quoted } from "../cni/messages.ts";
import { type Address, parseAddress } from "../ip/address.ts";
import { parseDecimal } from "../ip/digits.ts";
import { at, textAt } from "../json/members.ts";
import type { Selection } from "../json/sieve.ts";
import { type Json, JSON_NULL, jsonObject, jsonString } from "../json/value.ts";
import { compactJson, sortKeys } from "../json/write.ts";
import type { Announcement } from "../overlay/announcement.ts";
import type { NodeEntry } from "../overlay/peer.ts";
import { LIST_KEYS } from "./paged-list.ts";

export const DEFAULT_ANNOTATION_PREFIX = "flannel.alpha.coreos.com";
/** Our own annotations. The operator sets the first, and the daemon the second. */
export const PAUSED_ANNOTATION = "flannelette/paused";
export const HEALTH_ANNOTATION = "flannelette/health";

export const NETWORK_UP_REASON = "FlannelIsUp";

/** The members of a Node, of a list of Nodes, of a watch event and of a Status that are read. */
const KEYS =
  "kind name uid creationTimestamp annotations spec podCIDR podCIDRs status addresses address " +
  "nodeInfo bootID conditions reason lastHeartbeatTime selfLink type object code message";

const ANNOTATIONS =
  "kube-subnet-manager backend-type backend-data backend-v6-data public-ip public-ipv6 " +
  "public-ip-overwrite public-ipv6-overwrite node-public-ip node-public-ipv6";

function hasOnlyPrefixCharacters(text: string): boolean {
  for (const character of text) if (!"abcdefghijklmnopqrstuvwxyz0123456789-._/".includes(character)) return false;
  return true;
}

/** Completes --kube-annotation-prefix as upstream does: with a slash, or with a dash if it has a slash already. */
function completePrefix(given: string): string {
  const parts = given.split("/");
  if (parts.length > 2 || !(parts[0] ?? "").includes(".") || !hasOnlyPrefixCharacters(given)) {
    throw new Error(
      `--kube-annotation-prefix is ${quoted(given)}: give a DNS name in lower case, and at most one slash`,
    );
  }
  if (parts.length === 1) return `${given}/`;
  return given.endsWith("/") || given.endsWith("-") ? given : `${given}-`;
}

/** Turns 2025-01-31T12:00:00Z into a number that sorts alike. A Node without a time counts as the youngest. */
function sortableTime(timestamp: string): number {
  const digits = timestamp.slice(0, 19).split("-").join("").split("T").join("").split(":").join("");
  return digits.length === 14 && parseDecimal(digits) >= 0 ? parseDecimal(digits) : Number.MAX_SAFE_INTEGER;
}

export function nameOf(node: Json): string {
  return textAt(at(node, "metadata"), "name");
}

export function uidOf(node: Json): string {
  return textAt(at(node, "metadata"), "uid");
}

export function annotationOf(node: Json, key: string): string {
  return textAt(at(at(node, "metadata"), "annotations"), key);
}

/** Returns the boot id as the kubelet sees it. A pod may see another, on a node that is a container. */
export function bootIdOf(node: Json): string {
  return textAt(at(at(node, "status"), "nodeInfo"), "bootID");
}

/** Returns null if the Node has no such condition. */
export function conditionOf(node: Json, type: string): Json {
  for (const item of at(at(node, "status"), "conditions").items) if (textAt(item, "type") === type) return item;
  return JSON_NULL;
}

export function internalAddressesOf(node: Json): Address[] {
  const addresses: Address[] = [];
  for (const item of at(at(node, "status"), "addresses").items) {
    const address = textAt(item, "type") === "InternalIP" ? parseAddress(textAt(item, "address")) : undefined;
    if (address !== undefined) addresses.push(address);
  }
  return addresses;
}

/** Spells a time as Kubernetes does, in whole seconds. */
export function timestampOf(time: Date): string {
  return `${time.toISOString().slice(0, 19)}Z`;
}

/** Reads and writes Nodes under one prefix of annotations. */
export class NodeFormat {
  readonly #prefix: string;
  readonly #keys = new Set<string>();

  /** Throws for a prefix that Kubernetes would refuse. */
  constructor(annotationPrefix: string) {
    this.#prefix = completePrefix(annotationPrefix);
    for (const key of `${KEYS} ${LIST_KEYS} ${PAUSED_ANNOTATION} ${HEALTH_ANNOTATION}`.split(" ")) this.#keys.add(key);
    for (const name of ANNOTATIONS.split(" ")) this.#keys.add(this.#prefix + name);
  }

  /** `itemDepth` is 2 for a list of Nodes, and otherwise 0. */
  selection(itemDepth: number): Selection {
    return { keys: this.#keys, itemDepth };
  }

  annotation(node: Json, name: string): string {
    return annotationOf(node, this.#prefix + name);
  }

  /** Whether a flanneld has announced the Node. Any other Node is no peer, and no fault either. */
  isAnnounced(node: Json): boolean {
    return this.annotation(node, "kube-subnet-manager") === "true";
  }

  entryOf(node: Json): NodeEntry {
    const metadata = at(node, "metadata");
    const annotations = at(metadata, "annotations");
    const annotation = (name: string): string => textAt(annotations, this.#prefix + name);
    const spec = at(node, "spec");
    const podCidrs = at(spec, "podCIDRs").items.map((item) => item.text);
    const reportedAddresses: string[] = [];
    for (const item of at(at(node, "status"), "addresses").items) reportedAddresses.push(textAt(item, "address"));
    return {
      name: textAt(metadata, "name"),
      createdAt: sortableTime(textAt(metadata, "creationTimestamp")),
      subnets: podCidrs.length > 0 ? podCidrs : [textAt(spec, "podCIDR")],
      announcement: {
        backendType: annotation("backend-type"),
        publicIp: annotation("public-ip"),
        publicIpv6: annotation("public-ipv6"),
        data: annotation("backend-data"),
        v6Data: annotation("backend-v6-data"),
      },
      reportedAddresses,
    };
  }

  /** Lists the annotations that upstream writes for an announcement, without the prefix. */
  #annotationsFor(node: Json, { backendType, publicIp, publicIpv6, data, v6Data }: Announcement): Json {
    const wanted = jsonObject();
    const add = (name: string, value: string): void => void wanted.add(name, jsonString(value));
    const addAddress = (name: string, address: string): void => {
      const overwrite = this.annotation(node, `${name}-overwrite`);
      add(name, overwrite === "" ? address : overwrite);
    };
    add("kube-subnet-manager", "true");
    add("backend-type", backendType);
    // Only upstream's vxlan leaves the IPv4 pair out on a node without IPv4.
    if (publicIp !== "" || backendType !== "vxlan") {
      addAddress("public-ip", publicIp === "" ? "0.0.0.0" : publicIp);
      add("backend-data", data === "" ? "null" : data);
    }
    if (publicIpv6 !== "") {
      addAddress("public-ipv6", publicIpv6);
      add("backend-v6-data", v6Data === "" ? "null" : v6Data);
    }
    return wanted;
  }

  /** Returns the patch that makes the Node hold the announcement, or nothing if it does already. */
  patchFor(node: Json, announcement: Announcement): string {
    const held = at(at(node, "metadata"), "annotations");
    const changed = jsonObject();
    this.#annotationsFor(node, announcement).forEachMember((name, value) => {
      const current = at(held, this.#prefix + name);
      if (current.kind !== "string" || current.text !== value.text) changed.add(this.#prefix + name, value);
    });
    return changed.keys.length === 0 ? "" : `{"metadata":{"annotations":${compactJson(sortKeys(changed))}}}`;
  }
}

/** Returns the patch that sets NetworkUnavailable to False, with the members in upstream's order. */
export function networkUpPatch(now: Date): string {
  const time = timestampOf(now);
  const condition =
    `{"type":"NetworkUnavailable","status":"False","lastHeartbeatTime":"${time}","lastTransitionTime":"${time}",` +
    `"reason":"${NETWORK_UP_REASON}","message":"Flannel is running on this node"}`;
  return `{"status":{"conditions":[${condition}]}}`;
}
