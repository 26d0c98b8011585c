// The file that lists a cluster's nodes. A person types a line for each, with its name, and then in any order its
// addresses, its subnets, and what its backend needs:
//
//   pi-1  192.168.1.11  10.244.1.0/24
//   pi-2  192.168.1.12  10.244.2.0/24  fd00::12  fd00:10:244:2::/64  key=BASE64  # a comment
//
// The output of `kubectl get nodes -o json` will do as well.
import type { NodeFormat } from "../../../cluster/node-object.ts";
import { quoted } from "../../../cni/messages.ts";
import { type Address, parseAddress } from "../../../ip/address.ts";
import { formatMac } from "../../../ip/mac.ts";
import { parsePrefix } from "../../../ip/prefix.ts";
import { JsonSyntaxError } from "../../../json/parse.ts";
import { JsonSieve } from "../../../json/sieve.ts";
import { announcementOf, isWireguardKey, usableMac } from "../../../overlay/announcement.ts";
import type { NetworkConfig } from "../../../overlay/network.ts";
import type { NodeEntry } from "../../../overlay/peer.ts";
import { sha256 } from "../../../sys/digest.ts";
import type { File } from "../../../sys/file.ts";
import { trimmedLines } from "../../../sys/hand-edited-text.ts";
import { decodeText } from "../../../sys/outside-text.ts";

const MAX_TYPED_BYTES = 4 * 1024 * 1024;
const MAX_JSON_BYTES = 256 * 1024 * 1024;
const READ_SIZE = 65536;

const LINE_FORM = "write NAME ADDRESS SUBNET, as in: pi-1 192.168.1.11 10.244.1.0/24";

/**
 * Derives a node's MAC from its name, since a node cannot tell the others a random one through a file. The derivation is
 * fixed for good: every node of a cluster must get the same result.
 */
function derivedMac(name: string, family: number): string {
  const bytes = sha256(`flannelette IPv${family} ${name}`).subarray(0, 6);
  bytes.writeUInt8((bytes.readUInt8(0) & 0xfc) | 0x02, 0); // unicast, and locally administered
  return formatMac(bytes);
}

function checkedMac(word: string, value: string): string {
  const mac = usableMac(value);
  if (mac === "")
    throw new Error(`${quoted(word)} has no MAC that a device can have; write one like 02:00:00:00:00:01`);
  return mac;
}

/** The error does not repeat the value, since it may be a private key that was pasted by mistake. */
function checkedKey(value: string): string {
  if (!isWireguardKey(value)) throw new Error("key= has no WireGuard key; copy the one that the node has logged");
  return value;
}

/** Words are divided by spaces, tabs or commas. Throws with the remedy. */
function parseLine(config: NetworkConfig, line: string, number: number): NodeEntry {
  let spaced = line;
  for (const divider of ["\t", ",", "\u00a0"]) spaced = spaced.split(divider).join(" ");
  const words = spaced.split(" ").filter((word) => word !== "");
  const name = words.shift() ?? "";
  const addresses: Address[] = [];
  const subnets: string[] = [];
  const seen: string[] = [];
  let mac = derivedMac(name, 4);
  let v6Mac = derivedMac(name, 6);
  let publicKey = "";
  for (const word of words) {
    const option = word.slice(0, word.indexOf("=") + 1).toLowerCase();
    const value = word.slice(option.length);
    const address = parseAddress(word);
    const subnet = parsePrefix(word);
    let kind = option;
    if (address !== undefined) {
      kind = `an IPv${address.family} address`;
      addresses.push(address);
    } else if (subnet !== undefined) {
      kind = `an IPv${subnet.address.family} subnet`;
      subnets.push(word);
    } else if (option === "mac=") mac = checkedMac(word, value);
    else if (option === "mac6=") v6Mac = checkedMac(word, value);
    else if (option === "key=") publicKey = checkedKey(value);
    else {
      const what = isWireguardKey(word) ? "a key without key= before it" : quoted(word);
      throw new Error(`${what} is no address, subnet, mac=, mac6= or key=; ${LINE_FORM}`);
    }
    if (seen.includes(kind)) throw new Error(`it has ${kind} twice; ${LINE_FORM}`);
    seen.push(kind);
  }
  if (addresses.length === 0 || subnets.length === 0)
    throw new Error(`it lacks a name, address or subnet; ${LINE_FORM}`);
  const announcement = announcementOf(config, addresses, { mac, v6Mac, publicKey });
  return { name, createdAt: number, subnets, announcement, reportedAddresses: [] };
}

/** A line that cannot be read does not keep the others from being used. */
function readLines(config: NetworkConfig, bytes: Buffer, onEntry: (entry: NodeEntry) => void): string {
  if (bytes.includes(0)) return "it has NUL bytes; save it as UTF-8, not UTF-16";
  const names = new Set<string>();
  let firstProblem = "";
  let number = 0;
  for (const typed of trimmedLines(decodeText(bytes))) {
    number++;
    const line = (typed.split("#")[0] ?? "").trim();
    if (line === "") continue;
    try {
      const entry = parseLine(config, line, number);
      if (names.has(entry.name)) throw new Error(`${quoted(entry.name)} is listed already; give each node one line`);
      names.add(entry.name);
      onEntry(entry);
    } catch (error) {
      if (!(error instanceof Error)) throw error;
      if (firstProblem === "") firstProblem = `line ${number}: ${error.message}`;
    }
  }
  return firstProblem;
}

function readNodeList(format: NodeFormat, file: File, start: number, onEntry: (entry: NodeEntry) => void): string {
  let hasList = false;
  const sieve = new JsonSieve(
    format.selection(2),
    (node) => {
      const entry = format.entryOf(node);
      if (format.isAnnounced(node) && entry.name !== "") onEntry(entry);
    },
    (document) => {
      hasList = document.member("items") !== undefined;
    },
  );
  const remedy = 'give the whole output of "kubectl get nodes -o json"';
  const chunk = Buffer.alloc(READ_SIZE);
  try {
    for (let position = start; position < MAX_JSON_BYTES; position += READ_SIZE) {
      const count = file.readAt(chunk, position);
      sieve.feed(chunk.subarray(0, count));
      if (count < READ_SIZE) return hasList && !sieve.isInDocument() ? "" : `it is no whole list of Nodes; ${remedy}`;
    }
  } catch (error) {
    if (error instanceof JsonSyntaxError) return `it is not JSON (${error.message}); ${remedy}`;
    throw error;
  }
  return `it is over ${MAX_JSON_BYTES} bytes; ${remedy}`;
}

/** Passes on each node of the file. Returns the first problem, if there is any: some nodes may then be missing. */
export function readNodesFile(
  file: File,
  config: NetworkConfig,
  format: NodeFormat,
  onEntry: (entry: NodeEntry) => void,
): string {
  const head = Buffer.alloc(256);
  // To JavaScript a byte-order mark is white space.
  const isJson = decodeText(head.subarray(0, file.readAt(head, 0)))
    .trim()
    .startsWith("{");
  if (isJson) return readNodeList(format, file, head.indexOf(0x7b), onEntry);
  return readLines(config, file.readAll(MAX_TYPED_BYTES), onEntry);
}
