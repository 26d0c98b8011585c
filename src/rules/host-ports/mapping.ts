// What a host port is, as a runtime asks for it and as the kernel carries it out.
import { type Address, type Family, unspecifiedAddress } from "../../ip/address.ts";
import { protocolName } from "../../ip/protocol.ts";

/** One entry of `portMappings`. */
export interface PortMapping {
  readonly protocol: number;
  /** Undefined means every local address. 0.0.0.0 and :: mean every one of that family. */
  readonly hostIP: Address | undefined;
  readonly hostPort: number;
  readonly containerPort: number;
}

/** A mapping in one family, with the pod's address filled in. */
export interface Forward {
  readonly protocol: number;
  /** Undefined means every local address of the target's family. */
  readonly hostIP: Address | undefined;
  readonly hostPort: number;
  readonly target: Address;
  readonly containerPort: number;
}

/** Undefined if the mapping is for the other family. */
export function forwardTo(mapping: PortMapping, target: Address): Forward | undefined {
  const given = mapping.hostIP;
  if (given !== undefined && given.family !== target.family) return undefined;
  const hostIP = given === undefined || given.isUnspecified() ? undefined : given;
  const { protocol, hostPort, containerPort } = mapping;
  return { protocol, hostIP, hostPort, target, containerPort };
}

/** One number for a port of a protocol in a family. */
export function portId(family: Family, protocol: number, port: number): number {
  return (family << 24) | (protocol << 16) | port;
}

export function portIdOf(forward: Forward): number {
  return portId(forward.target.family, forward.protocol, forward.hostPort);
}

/** Equal for two forwards that claim just the same packets. */
export function claimOf(forward: Forward): string {
  return `${portIdOf(forward)} ${forward.hostIP?.text ?? ""}`;
}

/** Forwards, by the packets that they claim. */
export class Claims {
  readonly #ports = new Set<number>();
  readonly #claims = new Set<string>();

  add(forward: Forward): void {
    this.#ports.add(portIdOf(forward));
    this.#claims.add(claimOf(forward));
  }

  hasPort(id: number): boolean {
    return this.#ports.has(id);
  }

  /** Whether these claim every packet that `forward` does. */
  cover(forward: Forward): boolean {
    const id = portIdOf(forward);
    return this.#ports.has(id) && (this.#claims.has(`${id} `) || this.#claims.has(claimOf(forward)));
  }

  /** Whether these claim any packet that `forward` does. */
  overlap(forward: Forward): boolean {
    return forward.hostIP === undefined ? this.#ports.has(portIdOf(forward)) : this.cover(forward);
  }
}

export function claimsOf(forwards: readonly Forward[]): Claims {
  const claims = new Claims();
  for (const forward of forwards) claims.add(forward);
  return claims;
}

export function endpoint(address: Address, port: number): string {
  return address.family === 4 ? `${address.text}:${port}` : `[${address.text}]:${port}`;
}

/** Such as "tcp 0.0.0.0:8080 -> 10.244.1.2:80". */
export function describeForward(forward: Forward): string {
  const host = endpoint(forward.hostIP ?? unspecifiedAddress(forward.target.family), forward.hostPort);
  return `${protocolName(forward.protocol)} ${host} -> ${endpoint(forward.target, forward.containerPort)}`;
}
