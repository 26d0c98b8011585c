// Reads the cluster's Node objects from the output of `kubectl get nodes -o json`, and finds this host among them.
import { quoted } from "../../cni/messages.ts";
import { type Address, type Family, parseAddress } from "../../ip/address.ts";
import { parseMac } from "../../ip/mac.ts";
import { parsePrefix, type Prefix } from "../../ip/prefix.ts";
import { JsonSyntaxError, parseObjectIfWhole, parseSelected } from "../../json/parse.ts";
import { type Json, JSON_NULL } from "../../json/value.ts";
import { SystemError } from "../../sys/errno.ts";
import { openFile } from "../../sys/file.ts";
import { hostName } from "../../sys/namespace.ts";
import { readStdin, readStream } from "../../sys/process.ts";
import type { Snapshot } from "../snapshot/snapshot.ts";
import { UsageError } from "./directories.ts";

/** A Node takes 10 to 20 kB, most of it the names of its images. */
const MAX_INPUT_BYTES = 256 * 1024 * 1024;
const READ_TIMEOUT_MS = 120000;

const READ_KEYS: readonly string[] = [
  ...["kind", "items", "metadata", "name", "annotations"],
  ...["spec", "podCIDR", "podCIDRs", "status", "addresses", "type", "address"],
];
const ANNOTATION = "flannel.alpha.coreos.com/";

/** The addresses that a node's flanneld has announced, in one family. */
interface Announcement {
  readonly address: Address | undefined;
  /** The MAC of the node's VXLAN device. */
  readonly mac: string | undefined;
}

function at(value: Json, key: string): Json {
  return value.member(key) ?? JSON_NULL;
}

function textAt(value: Json, key: string): string | undefined {
  const member = at(value, key);
  return member.kind === "string" && member.text !== "" ? member.text : undefined;
}

function refusal(problem: string): UsageError {
  return new UsageError(`--nodes ${problem}: give it the output of \`kubectl get nodes -o json\``);
}

function podCidrsOf(name: string, spec: Json): Prefix[] {
  const listed = at(spec, "podCIDRs").items.map((item) => item.text);
  const single = textAt(spec, "podCIDR");
  if (listed.length === 0 && single !== undefined) listed.push(single);
  return listed.map((text) => {
    const prefix = parsePrefix(text);
    if (prefix === undefined) throw refusal(`has the podCIDR ${quoted(text)} for ${quoted(name)}, which is no CIDR`);
    return prefix.network();
  });
}

export class KubernetesNode {
  readonly name: string;
  readonly podCidrs: readonly Prefix[];
  /** flanneld's backend, such as "vxlan", once flanneld has run on that node. */
  readonly backend: string | undefined;
  /** The node's name and the names that its kubelet reports, in lower case. */
  readonly hostNames: string[] = [];
  /** The addresses that the node's kubelet reports or its flanneld announced. */
  readonly addresses: Address[] = [];
  readonly #annotations: Json;

  constructor(name: string, item: Json) {
    const annotations = at(at(item, "metadata"), "annotations");
    this.name = name;
    this.podCidrs = podCidrsOf(name, at(item, "spec"));
    this.backend = textAt(annotations, `${ANNOTATION}backend-type`);
    this.#annotations = annotations;
    const announced = ["public-ip", "public-ipv6"].map((key) => textAt(annotations, ANNOTATION + key) ?? "");
    const reported = at(at(item, "status"), "addresses").items.map((entry) => textAt(entry, "address") ?? "");
    this.hostNames.push(name.toLowerCase());
    for (const text of [...announced, ...reported]) {
      const address = parseAddress(text);
      if (address !== undefined) this.addresses.push(address);
      else if (text !== "") this.hostNames.push(text.toLowerCase());
    }
  }

  podCidrIn(family: Family): Prefix | undefined {
    return this.podCidrs.find((cidr) => cidr.address.family === family);
  }

  announcement(family: Family): Announcement {
    const annotation = (key: string): string => textAt(this.#annotations, ANNOTATION + key) ?? "";
    const data = parseObjectIfWhole(Buffer.from(annotation(family === 4 ? "backend-data" : "backend-v6-data")));
    return {
      address: parseAddress(annotation(family === 4 ? "public-ip" : "public-ipv6")),
      mac: parseMac(textAt(data ?? JSON_NULL, "VtepMAC") ?? ""),
    };
  }
}

/** Reads a file, or stdin for "-". The file may be a pipe, as with a shell's `<(kubectl …)`. */
function readInput(path: string): Buffer {
  try {
    if (path === "-") return readStdin(MAX_INPUT_BYTES, READ_TIMEOUT_MS);
    using file = openFile(path, "read");
    return readStream(file.fd, path, MAX_INPUT_BYTES, READ_TIMEOUT_MS);
  } catch (error) {
    if (error instanceof SystemError) throw refusal(`cannot be read (${error.message})`);
    throw error;
  }
}

function parseList(bytes: Buffer): Json {
  if (bytes.length === 0) throw refusal("is empty, as when kubectl has failed");
  try {
    return parseSelected(bytes, (key) => READ_KEYS.includes(key) || key.startsWith(ANNOTATION));
  } catch (error) {
    if (!(error instanceof JsonSyntaxError)) throw error;
    const cause = bytes.includes(0) ? "it has NUL bytes, as a file saved as UTF-16 does" : error.message;
    throw refusal(`is not JSON (${cause})`);
  }
}

export function readNodeList(path: string): KubernetesNode[] {
  const list = parseList(readInput(path));
  if (textAt(list, "kind") === "Node") throw refusal("holds one Node, and not the list of all");
  const items = at(list, "items");
  if (items.kind !== "list" || items.items.length === 0) throw refusal('has no Node under "items"');
  const nodes: KubernetesNode[] = [];
  for (const item of items.items) {
    // The API server's own NodeList leaves the kind out of its items.
    const kind = textAt(item, "kind") ?? "Node";
    const name = textAt(at(item, "metadata"), "name");
    if (kind !== "Node") throw refusal(`has a ${quoted(kind)} at items[${nodes.length}], and not a Node`);
    if (name === undefined) throw refusal(`has no items[${nodes.length}].metadata.name`);
    nodes.push(new KubernetesNode(name, item));
  }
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
