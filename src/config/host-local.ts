// host-local's options.
import type { NetConf } from "../cni/call.ts";
import type { Field } from "../cni/config-field.ts";
import { parseRoutes } from "../cni/route.ts";
import { withContext } from "../cni/steps.ts";
import { resultShape } from "../cni/versions.ts";
import type { Address } from "../ip/address.ts";
import type { Prefix } from "../ip/prefix.ts";
import type { Route } from "../ip/route.ts";
import { Range, RangeSet } from "./range.ts";

export const DEFAULT_LEASE_ROOT = "/var/lib/cni/networks";

/** Ranges are compared pair by pair, and each set costs every ADD a file. */
const MAX_RANGES = 1024;

export const RANGE_OPTIONS = "subnet rangeStart rangeEnd gateway";
export const HOST_LOCAL_OPTIONS = "type name ranges routes dataDir resolvConf";

export interface IpamConfig {
  /** dataDir holds a directory of leases for each network. */
  readonly dataDir: string;
  readonly network: string;
  readonly sets: readonly RangeSet[];
  readonly routes: readonly Route[];
  readonly resolvConf: string;
}

function parseSubnet(field: Field): Prefix {
  if (!field.isPresent()) throw field.invalid("IP <nil> not v4 nor v6", "give the range a subnet");
  const subnet = field.prefix();
  if (subnet.hostBits() < 2) {
    throw field.invalid(`Network ${subnet.text} too small to allocate from`, "use at least a /30, or a /126");
  }
  if (!subnet.hasHostBits()) return subnet;
  const network = subnet.network();
  const explanation = `For a subnet mask of length ${subnet.length} the network address is ${network.address.text}`;
  throw field.invalid(`Network has host bits set. ${explanation}`, `write ${network.text}`);
}

function parseRange(field: Field): Range {
  const subnet = parseSubnet(field.get("subnet"));
  const firstHost = subnet.address.next();
  const lastHost = subnet.address.family === 4 ? subnet.last().previous() : subnet.last();
  const start = field.get("rangeStart").address() ?? firstHost;
  const end = field.get("rangeEnd").address() ?? lastHost;
  const outside = (name: string, bound: Address): string => `${name} ${bound.text} not in network ${subnet.text}`;
  const remedy = "keep both bounds inside the subnet, with the start not after the end";
  if (!subnet.contains(start)) throw field.get("rangeStart").invalid(outside("RangeStart", start), remedy);
  if (!subnet.contains(end)) throw field.get("rangeEnd").invalid(outside("RangeEnd", end), remedy);
  if (start.compare(end) > 0) throw field.get("rangeStart").invalid(outside("RangeStart", start), remedy);
  return new Range(subnet, start, end, field.get("gateway").address() ?? firstHost);
}

/** A WrittenSet is a range set before parsing. The older form has no list around its one range. */
interface WrittenSet {
  readonly field: Field;
  readonly ranges: readonly Field[];
}

function parseSet(written: WrittenSet): RangeSet {
  if (written.ranges.length === 0) throw written.field.invalid("empty range set", "list at least one range");
  const ranges: Range[] = [];
  for (const field of written.ranges) {
    const range = parseRange(field);
    for (const earlier of ranges) {
      if (earlier.start.family !== range.start.family) {
        throw field.invalid("mixed address families", "give each family a range set of its own");
      }
      if (earlier.overlaps(range)) {
        throw field.invalid(`subnets ${earlier.text()} and ${range.text()} overlap`, "make the ranges disjoint");
      }
    }
    ranges.push(range);
  }
  return new RangeSet(ranges);
}

/** Lists the range sets in upstream's order, since a set's number names its cursor file. */
function writtenSets(root: Field): WrittenSet[] {
  const ipam = root.get("ipam");
  const listed = (list: Field): WrittenSet[] => list.items().map((field) => ({ field, ranges: field.items() }));
  const older: WrittenSet[] = ipam.get("subnet").isPresent() ? [{ field: ipam, ranges: [ipam] }] : [];
  return [...listed(root.get("runtimeConfig").get("ipRanges")), ...older, ...listed(ipam.get("ranges"))];
}

function parseSets(conf: NetConf): RangeSet[] {
  const ranges = conf.root.get("ipam").get("ranges");
  const written = writtenSets(conf.root);
  if (written.length === 0) throw ranges.invalid("no IP ranges specified", 'list some: [[{"subnet": "10.1.0.0/24"}]]');
  if (written.reduce((count, set) => count + set.ranges.length, 0) > MAX_RANGES) {
    throw ranges.invalid("too many IP ranges", `the limit is ${MAX_RANGES}`);
  }
  const sets = written.map((set, number) => withContext(`invalid range set ${number}`, () => parseSet(set)));

  const v4Sets = sets.filter((set) => set.ranges.some((range) => range.start.family === 4)).length;
  if (resultShape(conf.version) === "legacy" && (v4Sets > 1 || sets.length - v4Sets > 1)) {
    const problem = `CNI version ${conf.version} does not support more than 1 address per family`;
    throw ranges.invalid(problem, "set cniVersion to 0.3.0 or later, or keep one range set for each family");
  }
  sets.forEach((set, number) => {
    const other = sets.findIndex((later, position) => position > number && set.overlaps(later));
    if (other >= 0) throw ranges.invalid(`range set ${number} overlaps with ${other}`, "make the sets disjoint");
  });
  return sets;
}

export function parseIpamConfig(conf: NetConf): IpamConfig {
  const ipam = conf.root.get("ipam");
  if (!ipam.isPresent()) throw ipam.invalid("IPAM config missing 'ipam' key", "add it, with the ranges to hand out");
  return {
    dataDir: ipam.get("dataDir").string() || DEFAULT_LEASE_ROOT,
    network: conf.name,
    sets: parseSets(conf),
    routes: parseRoutes(ipam.get("routes")),
    resolvConf: ipam.get("resolvConf").string(),
  };
}

/** Returns the range sets, or none if they are invalid. DEL and GC can do without them. */
export function setsIfValid(conf: NetConf): RangeSet[] {
  try {
    return parseSets(conf);
  } catch {
    return [];
  }
}
