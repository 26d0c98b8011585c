// The subnets that nodes may take under etcd, and upstream's way of picking one. Kubernetes ignores these keys of the
// config, since its controller manager hands subnets out.
import { Field } from "../../../cni/config-field.ts";
import type { Address } from "../../../ip/address.ts";
import { Prefix } from "../../../ip/prefix.ts";
import type { Json } from "../../../json/value.ts";
import { isEnabled, type NetworkConfig, networkKey } from "../../../overlay/network.ts";
import { readFields } from "../../net-conf.ts";

/** Nodes that start together pick at random among this many, and so seldom collide. */
const FREE_SUBNETS_TO_PICK_FROM = 100;

/** The subnets of one length from `first` to `last`, both included. */
export interface SubnetPool {
  readonly first: Prefix;
  readonly last: Prefix;
}

function subnetLength(field: Field, network: Prefix): number {
  const isV4 = network.address.family === 4;
  // A subnet needs four addresses, and the network four subnets.
  const longest = isV4 ? 30 : 126;
  const shortest = network.length + 2;
  if (shortest > longest) {
    throw new Error(
      `${networkKey(network.address.family)} ${network.text} is too small; use at least a /${longest - 2}`,
    );
  }
  if (field.isPresent() && field.value.text !== "0") return field.integer(shortest, longest);
  return Math.max(isV4 ? 24 : 64, shortest);
}

function boundOf(field: Field, network: Prefix, fallback: Prefix): Prefix {
  const address = field.address();
  if (address === undefined || address.isUnspecified()) return fallback;
  const problem = `${field.path} is ${address.text}, which`;
  const remedy = `write the first address of a /${fallback.length} in ${network.text}, such as ${fallback.address.text}`;
  if (!network.contains(address)) throw new Error(`${problem} is outside the network; ${remedy}`);
  const subnet = new Prefix(address, fallback.length);
  if (subnet.hasHostBits()) throw new Error(`${problem} does not start a subnet; ${remedy}`);
  return subnet;
}

function subnetAfter(address: Address, length: number): Prefix {
  return new Prefix(new Prefix(address, length).last().next(), length);
}

function poolOf(root: Field, network: Prefix): SubnetPool {
  const key = network.address.family === 4 ? "Subnet" : "IPv6Subnet";
  const length = subnetLength(root.get(`${key}Len`), network);
  // The very first subnet is left out, since its device would get the network's own address.
  const first = boundOf(root.get(`${key}Min`), network, subnetAfter(network.address, length));
  const last = boundOf(root.get(`${key}Max`), network, new Prefix(network.last(), length).network());
  if (first.address.compare(last.address) <= 0) return { first, last };
  throw new Error(`${key}Min ${first.address.text} is above ${key}Max ${last.address.text}; swap them`);
}

/** Returns a pool for each network. Throws an error that names the key and the remedy. */
export function parseSubnetPools(json: Json, config: NetworkConfig): SubnetPool[] {
  if (!isEnabled(config, 4))
    throw new Error("EnableIPv4 is false, but a key in etcd needs an IPv4 subnet; set it to true");
  const pools: SubnetPool[] = [];
  const root = new Field("", json);
  for (const network of config.networks) pools.push(readFields(() => poolOf(root, network)));
  return pools;
}

/** Whether the subnets are exactly one from each pool. */
export function fitsPools(pools: readonly SubnetPool[], subnets: readonly Prefix[]): boolean {
  const isInPool = (pool: SubnetPool, subnet: Prefix): boolean =>
    subnet.length === pool.first.length &&
    !subnet.hasHostBits() &&
    subnet.address.compare(pool.first.address) >= 0 &&
    subnet.address.compare(pool.last.address) <= 0;
  return subnets.length === pools.length && pools.every((pool) => subnets.some((subnet) => isInPool(pool, subnet)));
}

/** Lists the pool's first free subnets. `taken` must have no host bits, and may hold any lengths and both families. */
function firstFreeSubnets(pool: SubnetPool, taken: readonly Prefix[]): Prefix[] {
  const length = pool.first.length;
  const free: Prefix[] = [];
  const sorted = taken.filter((subnet) => subnet.address.family === pool.first.address.family);
  sorted.sort((a, b) => a.address.compare(b.address));
  let candidate = pool.first;
  let position = 0;
  while (free.length < FREE_SUBNETS_TO_PICK_FROM) {
    const obstacle = sorted[position];
    if (obstacle !== undefined && obstacle.last().compare(candidate.address) < 0) {
      position++;
      continue;
    }
    const isTaken = obstacle !== undefined && obstacle.overlaps(candidate);
    if (!isTaken) free.push(candidate);
    // A large obstacle is passed in one step: it may cover more subnets than could ever be counted.
    const end = obstacle !== undefined && isTaken ? obstacle.last() : candidate.address;
    if (end.compare(pool.last.address) >= 0) break;
    candidate = subnetAfter(end, length);
  }
  return free;
}

/** Returns a subnet from each pool: the previous ones if they fit and are free. Throws if a pool has run out. */
export function pickSubnets(
  pools: readonly SubnetPool[],
  taken: readonly Prefix[],
  previous: readonly Prefix[],
): readonly Prefix[] {
  const isFree = (subnet: Prefix): boolean => !taken.some((other) => other.overlaps(subnet));
  if (fitsPools(pools, previous) && previous.every((subnet) => isFree(subnet))) return previous;
  const picked: Prefix[] = [];
  for (const pool of pools) {
    const free = firstFreeSubnets(pool, taken);
    const subnet = free[Math.floor(Math.random() * free.length)];
    if (subnet === undefined) {
      const remedy = "delete the keys of nodes that are gone, or widen the config's range";
      throw new Error(`out of subnets: all from ${pool.first.text} to ${pool.last.text} are taken; ${remedy}`);
    }
    picked.push(subnet);
  }
  return picked;
}
