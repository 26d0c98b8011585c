// Finds the two Services that every pod needs, the API's and DNS's, in what kube-proxy has told the kernel.
import { Address, addressSize, type Family, parseAddress } from "../../ip/address.ts";
import { parseDecimal, parseHex } from "../../ip/digits.ts";
import { IPPROTO_TCP, IPPROTO_UDP } from "../../ip/protocol.ts";
import type { Snapshot } from "../../node/snapshot/snapshot.ts";
import { readTextIfPresent } from "../../sys/files.ts";
import type { Firewall } from "../firewall/firewall.ts";
import type { Endpoint, Protocol } from "../firewall/packet.ts";
import type { FirewallTable } from "../firewall/table.ts";

export const API_SERVICE = "default/kubernetes";
/** IPVS keeps no names, and distributions name their DNS Service differently. */
const DNS_NAMESPACE = "kube-system/";
export const DNS_PORT = 53;
const API_PORT = 443;

const IPVS_LINKS: readonly string[] = ["kube-ipvs0", "kube-dummy-if"];
const MAX_IPVS_BYTES = 64 * 1024 * 1024;

/** One port of a Service. */
export interface Service {
  /** "namespace/name" */
  readonly name: string;
  readonly address: Address;
  readonly protocol: Protocol;
  readonly port: number;
  readonly hasEndpoints: boolean;
  /** IPVS lists the endpoints itself. Otherwise the firewall's NAT tells them. */
  readonly isVirtual: boolean;
  readonly virtualEndpoints: readonly Endpoint[];
}

export class ClusterServices {
  readonly needed: Service[] = [];
  /** Whether kube-proxy has left any Service in the kernel. */
  hasAny = false;

  /** `label` begins with "namespace/name", which ends at a colon, a space or a further slash. */
  consider(label: string, address: Address, protocol: string, port: number, hasEndpoints: boolean): void {
    const name = (label.split(":")[0] ?? "").split(" ")[0]?.split("/").slice(0, 2).join("/") ?? "";
    const isNeeded = name === API_SERVICE || (name.startsWith(DNS_NAMESPACE) && port === DNS_PORT);
    if (!isNeeded || (protocol !== "tcp" && protocol !== "udp")) return;
    const transport: Protocol = protocol === "tcp" ? "tcp" : "udp";
    this.needed.push({
      name,
      address,
      protocol: transport,
      port,
      hasEndpoints,
      isVirtual: false,
      virtualEndpoints: [],
    });
  }
}

function wordAfter(words: readonly string[], option: string): string {
  const position = words.indexOf(option);
  return position < 0 ? "" : (words[position + 1] ?? "");
}

/** The nat table's KUBE-SERVICES has a rule for each port with endpoints, and the filter table's one for each without. */
function addIptablesServices(found: ClusterServices, table: FirewallTable): void {
  const hasEndpoints = table.source.name === "nat";
  const chain = hasEndpoints || table.source.name === "filter" ? table.chain("KUBE-SERVICES") : undefined;
  if (chain === undefined) return;
  for (let position = 0; position < chain.length; position++) {
    const comment = chain.comment(position);
    if (!comment.includes(hasEndpoints ? " cluster IP" : " has no endpoints")) continue;
    found.hasAny = true;
    if (!comment.startsWith(API_SERVICE) && !comment.startsWith(DNS_NAMESPACE)) continue;
    const rule = chain.rule(position);
    const words = rule.text.split(" ");
    const address = rule.addresses.find((match) => !match.isSource)?.prefix.address;
    const port = parseDecimal(wordAfter(words, "--dport"));
    if (address !== undefined) found.consider(comment, address, wordAfter(words, "-p"), port, hasEndpoints);
  }
}

/** The maps' keys are an address, a protocol and a port. A Service's chain is "service-HASH-namespace/name/tcp/port". */
function addNftablesServices(found: ClusterServices, table: FirewallTable, family: Family): void {
  const size = addressSize(family);
  for (const map of ["service-ips", "no-endpoint-services"]) {
    for (const { key, verdict, comment } of table.source.elementsOf(map)) {
      const chain = verdict?.chain ?? "";
      const hasEndpoints = map === "service-ips";
      if (key.length < size + 6 || (hasEndpoints && !chain.startsWith("service-"))) continue;
      found.hasAny = true;
      const port = key.readUInt16BE(size + 4);
      const label = hasEndpoints ? chain.slice(chain.indexOf("-", "service-".length) + 1) : comment;
      if (port !== DNS_PORT && !label.startsWith(API_SERVICE)) continue;
      const number = key.readUInt8(size);
      const protocol = number === IPPROTO_TCP ? "tcp" : number === IPPROTO_UDP ? "udp" : "";
      found.consider(label, new Address(key.subarray(0, size)), protocol, port, hasEndpoints);
    }
  }
}

/** Reads "0A600001:01BB" or "[fd00:0096:…:0001]:01BB". */
function ipvsEndpoint(text: string): Endpoint | undefined {
  const host = text.slice(0, -":0000".length);
  const address = host.length === 8 ? new Address(Buffer.from(host, "hex")) : parseAddress(host.slice(1, -1));
  return address === undefined ? undefined : { address, port: parseHex(text.slice(-4)) };
}

/** Each virtual server is a line "TCP address …", followed by a line "-> address Masq weight …" for each endpoint. */
function readVirtualServers(host: Snapshot, link: number): Service[] {
  const services: Service[] = [];
  const text = readTextIfPresent("/proc/self/net/ip_vs", MAX_IPVS_BYTES) ?? "";
  for (const entry of text.split("\nUDP").join("\n\nUDP").split("\nTCP").join("\n\nTCP").split("\n\n")) {
    const head = entry.slice(0, 64);
    if (!head.includes(":01BB ") && !head.includes(":0035 ")) continue;
    const rows = (entry.split("\nSCTP")[0] ?? "")
      .split("\n")
      .map((line) => line.split(" ").filter((word) => word !== ""));
    const virtual = ipvsEndpoint(rows.at(0)?.at(1) ?? "");
    if (virtual === undefined || (virtual.port !== API_PORT && virtual.port !== DNS_PORT)) continue;
    const { address, port } = virtual;
    if (!host.isAddressOn(address, link)) continue;
    const endpoints: Endpoint[] = [];
    for (const row of rows.slice(1)) {
      const real = row.length < 4 || row[3] === "0" ? undefined : ipvsEndpoint(row[1] ?? "");
      if (real !== undefined) endpoints.push(real);
    }
    const protocol: Protocol = entry.startsWith("TCP") ? "tcp" : "udp";
    const name = port === API_PORT ? API_SERVICE : `${DNS_NAMESPACE}kube-dns`;
    services.push({
      name,
      address,
      protocol,
      port,
      hasEndpoints: endpoints.length > 0,
      isVirtual: true,
      virtualEndpoints: endpoints,
    });
  }
  return services.sort((a, b) => a.address.compare(b.address));
}

/** The API's Service has the first address of the Services' range, and DNS's customarily the tenth. */
function addIpvsServices(found: ClusterServices, host: Snapshot, family: Family): void {
  for (const name of IPVS_LINKS) {
    const link = host.linkNamed(name);
    if (link === undefined) continue;
    const services = readVirtualServers(host, link.index).filter((service) => service.address.family === family);
    if (services.length > 0) found.hasAny = true;
    const byteAt = (service: Service): number => service.address.bytes.readUInt8(addressSize(family) - 1);
    const api = services.find(
      (service) => service.port === API_PORT && service.protocol === "tcp" && byteAt(service) % 16 === 1,
    );
    const dns = services.find((service) => service.port === DNS_PORT && byteAt(service) % 16 === 10);
    if (api !== undefined) found.needed.push(api);
    if (dns !== undefined)
      found.needed.push(
        ...services.filter((service) => service.port === DNS_PORT && service.address.equals(dns.address)),
      );
  }
}

export function findServices(firewall: Firewall, host: Snapshot, families: readonly Family[]): ClusterServices {
  const found = new ClusterServices();
  for (const family of families) {
    for (const table of firewall.tables(family)) {
      if (table.source.backend !== "nftables") addIptablesServices(found, table);
      else if (table.source.name === "kube-proxy") addNftablesServices(found, table, family);
    }
    addIpvsServices(found, host, family);
  }
  return found;
}
