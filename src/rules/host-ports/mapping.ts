// Forwards, which are port mappings with the pod's address filled in, and tests for overlap between them.
import type { PortMapping } from "../../config/port-mapping.ts";
import { type Address, type Family, unspecifiedAddress } from "../../ip/address.ts";
import { endpoint, protocolName } from "../../ip/protocol.ts";
import type { PortRange } from "../writer/rule.ts";

/** A run of `count` consecutive host ports that lead to as many ports of one pod address. */
export interface Forward {
  readonly protocol: number;
  /** The host address, or undefined for every local address of the target's family. */
  readonly hostIP: Address | undefined;
  readonly hostPort: number;
  readonly target: Address;
  readonly containerPort: number;
  readonly count: number;
}

/** Returns the forwards for the mappings that apply to the target's family. */
export function forwardsTo(mappings: readonly PortMapping[], target: Address): Forward[] {
  const forwards: Forward[] = [];
  for (const { protocol, hostIP, hostPort, containerPort, count } of mappings) {
    if (hostIP !== undefined && hostIP.family !== target.family) continue;
    const address = hostIP === undefined || hostIP.isUnspecified() ? undefined : hostIP;
    forwards.push({ protocol, hostIP: address, hostPort, target, containerPort, count });
  }
  return forwards;
}

export function hostPortsOf(forward: Forward): PortRange {
  return { first: forward.hostPort, last: forward.hostPort + forward.count - 1 };
}

class PortSets {
  readonly #sets = new Map<string, { readonly ports: Set<number> }>();

  add(key: string, { first, last }: PortRange): void {
    const set = this.#sets.get(key) ?? { ports: new Set<number>() };
    this.#sets.set(key, set);
    for (let port = first; port <= last; port++) set.ports.add(port);
  }

  count(key: string, range: PortRange): number {
    const set = this.#sets.get(key);
    if (set === undefined) return 0;
    let count = 0;
    for (let port: number = range.first; port <= range.last; port++) if (set.ports.has(port)) count++;
    return count;
  }
}

const ANY_ADDRESS = "any";

function claimKey(family: Family, protocol: number, hostIP: string): string {
  return `${family} ${protocol} ${hostIP}`;
}

/** The protocols, host addresses and host ports that some forwards take, whatever their targets. */
export class Claims {
  readonly #ports = new PortSets();

  constructor(forwards: readonly Forward[]) {
    for (const forward of forwards) this.add(forward);
  }

  add(forward: Forward): void {
    const { target, protocol, hostIP } = forward;
    this.#ports.add(claimKey(target.family, protocol, hostIP?.text ?? ""), hostPortsOf(forward));
    this.#ports.add(claimKey(target.family, protocol, ANY_ADDRESS), hostPortsOf(forward));
  }

  #count(forward: Forward, hostIP: string): number {
    return this.#ports.count(claimKey(forward.target.family, forward.protocol, hostIP), hostPortsOf(forward));
  }

  /** Whether any port of the range is claimed, on whatever address. */
  overlapRange(family: Family, protocol: number, range: PortRange): boolean {
    return this.#ports.count(claimKey(family, protocol, ANY_ADDRESS), range) > 0;
  }

  /** Whether the claims include every packet that `forward` takes. */
  cover(forward: Forward): boolean {
    return (
      this.#count(forward, "") === forward.count || this.#count(forward, forward.hostIP?.text ?? "") === forward.count
    );
  }

  /** Whether the claims include any packet that `forward` takes. */
  overlap(forward: Forward): boolean {
    const hostIP = forward.hostIP;
    if (hostIP === undefined) return this.#count(forward, ANY_ADDRESS) > 0;
    return this.#count(forward, "") + this.#count(forward, hostIP.text) > 0;
  }
}

/** Returns a key that is equal for two forwards if they translate their common ports alike. */
function translationKey({ protocol, hostIP, hostPort, target, containerPort }: Forward): string {
  return `${protocol} ${hostIP?.text ?? ""} ${target.text} ${containerPort - hostPort}`;
}

/** Returns the wanted forwards that `found` does not carry out in full, however the ports are grouped into runs. */
export function forwardsMissing(wanted: readonly Forward[], found: readonly Forward[]): Forward[] {
  const present = new PortSets();
  for (const forward of found) present.add(translationKey(forward), hostPortsOf(forward));
  return wanted.filter((forward) => present.count(translationKey(forward), hostPortsOf(forward)) < forward.count);
}

/** Returns a text such as "tcp 0.0.0.0:8080 -> 10.244.1.2:80" or "udp 0.0.0.0:5000-5999 -> 10.244.1.2:5000-5999". */
export function describeForward(forward: Forward): string {
  const { hostPort, containerPort, count } = forward;
  const ports = (address: Address, first: number): string =>
    `${endpoint(address, first)}${count === 1 ? "" : `-${first + count - 1}`}`;
  const host = ports(forward.hostIP ?? unspecifiedAddress(forward.target.family), hostPort);
  return `${protocolName(forward.protocol)} ${host} -> ${ports(forward.target, containerPort)}`;
}
