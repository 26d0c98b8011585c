// Reads the cluster's Node objects from the output of `kubectl get nodes -o json`, and finds this host among them.
import { quoted } from "../../cni/messages.ts";
import { type Address, type Family, parseAddress } from "../../ip/address.ts";
import { parseMac } from "../../ip/mac.ts";
import { parsePrefix, type Prefix } from "../../ip/prefix.ts";
import { at, textAt } from "../../json/members.ts";
import { JsonSyntaxError, parseObjectIfWhole } from "../../json/parse.ts";
import { JsonSieve } from "../../json/sieve.ts";
import { type Json, JSON_NULL } from "../../json/value.ts";
import { SystemError } from "../../sys/errno.ts";
import { openFile } from "../../sys/file.ts";
import { STDIN } from "../../sys/libc-api.ts";
import { hostName } from "../../sys/namespace.ts";
import { streamReader } from "../../sys/process.ts";
import type { Snapshot } from "../snapshot/snapshot.ts";
import { UsageError } from "./directories.ts";

const READ_TIMEOUT_MS = 120000;
const PIECE_BYTES = 65536;
const UTF8_BOM = "efbbbf";

const READ_KEYS: readonly string[] = [
  ...["kind", "items", "metadata", "continue", "name", "annotations"],
  ...["spec", "podCIDR", "podCIDRs", "status", "addresses", "type", "address"],
];

/** flanneld's annotations end like this, whatever its --kube-annotation-prefix. A prefix with a path ends in a hyphen. */
const BACKEND_TYPE = "backend-type";
const ANNOTATIONS: readonly string[] = [BACKEND_TYPE, "public-ip", "public-ipv6", "backend-data", "backend-v6-data"];
export const STOCK_ANNOTATION_PREFIX = "flannel.alpha.coreos.com/";

/** What a node's flanneld has announced, in one family. */
interface Announcement {
  readonly address: Address | undefined;
  /** The MAC of the node's VXLAN device. */
  readonly mac: string | undefined;
  /** The key of the node's WireGuard device. */
  readonly publicKey: string | undefined;
}

function givenAt(object: Json, key: string): string | undefined {
  const text = textAt(object, key);
  return text === "" ? undefined : text;
}

function refusal(problem: string): UsageError {
  return new UsageError(`--nodes ${problem}: give it the output of \`kubectl get nodes -o json\``);
}

function podCidrsOf(name: string, spec: Json): Prefix[] {
  const listed = at(spec, "podCIDRs").items.map((item) => item.text);
  const single = givenAt(spec, "podCIDR");
  if (listed.length === 0 && single !== undefined) listed.push(single);
  return listed.map((text) => {
    const prefix = parsePrefix(text);
    if (prefix === undefined) throw refusal(`has the podCIDR ${quoted(text)} for ${quoted(name)}, which is no CIDR`);
    return prefix.network();
  });
}

/** Returns the prefix of flanneld's annotations. The stock one counts if a Node has several. */
function annotationPrefixOf(annotations: Json): string {
  const prefixes: string[] = [];
  annotations.forEachMember((key, _value) => {
    const prefix = key.endsWith(BACKEND_TYPE) ? key.slice(0, -BACKEND_TYPE.length) : "";
    const hasAddress = ["public-ip", "public-ipv6"].some((name) => annotations.member(prefix + name) !== undefined);
    if (prefix !== "" && hasAddress) prefixes.push(prefix);
  });
  return prefixes.includes(STOCK_ANNOTATION_PREFIX)
    ? STOCK_ANNOTATION_PREFIX
    : (prefixes[0] ?? STOCK_ANNOTATION_PREFIX);
}

function announcementOf(address: string | undefined, backendData: string | undefined): Announcement {
  const data = backendData === undefined ? JSON_NULL : (parseObjectIfWhole(Buffer.from(backendData)) ?? JSON_NULL);
  return {
    address: parseAddress(address ?? ""),
    mac: parseMac(textAt(data, "VtepMAC")),
    publicKey: givenAt(data, "PublicKey"),
  };
}

export class KubernetesNode {
  readonly name: string;
  readonly podCidrs: readonly Prefix[];
  /** flanneld's backend, such as "vxlan", once flanneld has run on that node. */
  readonly backend: string | undefined;
  readonly annotationPrefix: string;
  /** The node's name and the names that its kubelet reports, in lower case. */
  readonly hostNames: string[] = [];
  /** The addresses that the node's kubelet reports or its flanneld announced. */
  readonly addresses: Address[] = [];
  readonly externalAddresses: Address[] = [];
  readonly #ipv4: Announcement;
  readonly #ipv6: Announcement;

  constructor(name: string, item: Json) {
    const annotations = at(at(item, "metadata"), "annotations");
    const prefix = annotationPrefixOf(annotations);
    this.name = name;
    this.podCidrs = podCidrsOf(name, at(item, "spec"));
    this.backend = givenAt(annotations, prefix + BACKEND_TYPE);
    this.annotationPrefix = prefix;
    this.#ipv4 = announcementOf(
      givenAt(annotations, `${prefix}public-ip`),
      givenAt(annotations, `${prefix}backend-data`),
    );
    this.#ipv6 = announcementOf(
      givenAt(annotations, `${prefix}public-ipv6`),
      givenAt(annotations, `${prefix}backend-v6-data`),
    );
    this.hostNames.push(name.toLowerCase());
    for (const { address } of [this.#ipv4, this.#ipv6]) if (address !== undefined) this.addresses.push(address);
    for (const entry of at(at(item, "status"), "addresses").items) {
      const text = textAt(entry, "address");
      const address = parseAddress(text);
      if (address === undefined && text !== "") this.hostNames.push(text.toLowerCase());
      if (address !== undefined) this.addresses.push(address);
      if (address !== undefined && textAt(entry, "type") === "ExternalIP") this.externalAddresses.push(address);
    }
  }

  podCidrIn(family: Family): Prefix | undefined {
    return this.podCidrs.find((cidr) => cidr.address.family === family);
  }

  announcement(family: Family): Announcement {
    return family === 4 ? this.#ipv4 : this.#ipv6;
  }
}

function nodeOf(item: Json, position: number): KubernetesNode {
  // The API server's own NodeList leaves the kind out of its items.
  const kind = givenAt(item, "kind") ?? "Node";
  const name = givenAt(at(item, "metadata"), "name");
  if (kind !== "Node") throw refusal(`has a ${quoted(kind)} at items[${position}], and not a Node`);
  if (name === undefined) throw refusal(`has no items[${position}].metadata.name`);
  return new KubernetesNode(name, item);
}

/** Feeds the sieve piece by piece. A Node takes 10 to 20 kB, most of it the names of its images. */
function sift(fd: number, name: string, sieve: JsonSieve): void {
  const read = streamReader(fd, name, READ_TIMEOUT_MS);
  const piece = Buffer.alloc(PIECE_BYTES);
  let total = 0;
  for (let count = read(piece); count > 0; count = read(piece)) {
    const bytes = piece.subarray(0, count);
    const isFirst = total === 0;
    total += count;
    if (isFirst && bytes.includes(0)) throw new JsonSyntaxError("it has NUL bytes, as a file saved as UTF-16 does");
    sieve.feed(isFirst && bytes.subarray(0, 3).toString("hex") === UTF8_BOM ? bytes.subarray(3) : bytes);
  }
  if (total === 0) throw refusal("is empty, as when kubectl has failed");
  if (sieve.isInDocument()) throw new JsonSyntaxError("the input ends inside the list");
}

/** Reads a file, or stdin for "-". The file may be a pipe, as with a shell's `<(kubectl …)`. */
function siftInput(path: string, sieve: JsonSieve): void {
  try {
    if (path === "-") sift(STDIN, "stdin", sieve);
    else {
      using file = openFile(path, "read");
      sift(file.fd, path, sieve);
    }
  } catch (error) {
    if (error instanceof SystemError) throw refusal(`cannot be read (${error.message})`);
    if (error instanceof JsonSyntaxError) throw refusal(`is not JSON (${error.message})`);
    throw error;
  }
}

/** Reads the list as a stream. It may come as the API server's pages, one after another. */
export function readNodeList(path: string): KubernetesNode[] {
  const nodes: KubernetesNode[] = [];
  const lists: Json[] = [];
  const sieve = new JsonSieve(
    { keys: new Set<string>(READ_KEYS), itemDepth: 2 },
    (item) => void nodes.push(nodeOf(item, nodes.length)),
    (list) => void lists.push(list),
  );
  sieve.keptEndings = ANNOTATIONS;
  siftInput(path, sieve);
  if (lists.some((list) => textAt(list, "kind") === "Node")) throw refusal("holds one Node, and not the list of all");
  if (nodes.length === 0) throw refusal('has no Node under "items"');
  if (textAt(at(lists.at(-1) ?? JSON_NULL, "metadata"), "continue") !== "")
    throw refusal("holds only a page of the list, since it has metadata.continue");
  return nodes;
}

function firstLabel(name: string): string {
  return name.split(".")[0] ?? "";
}

/** Compares two host names, either of which may lack its domain. */
function isSameHost(a: string, b: string): boolean {
  return a === b || a === firstLabel(b) || firstLabel(a) === b;
}

/**
 * Returns the one Node that best matches this host. Neither address nor name is enough: under Vagrant all nodes have
 * one address, and clones of an image have one name. The subnet, which is itself to be checked, only breaks a tie.
 */
export function findOwnNode(
  nodes: readonly KubernetesNode[],
  snapshot: Snapshot,
  subnets: readonly Prefix[],
): KubernetesNode | undefined {
  const ownName = hostName().toLowerCase();
  const likeness = (node: KubernetesNode): number => {
    const hasAddress = node.addresses.some((address) => snapshot.hasAddress(address));
    const hasName = node.hostNames.some((name) => isSameHost(name, ownName));
    if (!hasAddress && !hasName) return 0;
    const hasSubnet = node.podCidrs.some((cidr) => subnets.some((subnet) => subnet.text === cidr.text));
    return (hasAddress && hasName ? 4 : 2) + (hasSubnet ? 1 : 0);
  };
  const highest = nodes.reduce((most, node) => Math.max(most, likeness(node)), 1);
  const best = nodes.filter((node) => likeness(node) === highest);
  return best.length === 1 ? best.at(0) : undefined;
}
