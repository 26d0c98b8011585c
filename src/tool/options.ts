// Parses the values of options: lists, paths and addresses.
import { quoted } from "../cni/messages.ts";
import { type Address, parseAddress } from "../ip/address.ts";
import { parseDecimal } from "../ip/digits.ts";
import { parsePrefix, type Prefix } from "../ip/prefix.ts";
import { isPort, PORT_MAX } from "../ip/protocol.ts";
import { UsageError } from "../node/spec/directories.ts";
import { realPath } from "../sys/files.ts";

/** Returns the items of an option that may be repeated, or hold a list with commas as kubeadm's options do. */
export function splitAtCommas(values: readonly string[]): string[] {
  return values.flatMap((value) => value.split(","));
}

/**
 * Makes a path absolute and drops its `.` and empty segments. Symbolic links stay, since they may lead elsewhere in
 * another mount namespace. `path.resolve` would also drop `link/..`, and so name another directory.
 */
export function absolutePath(path: string): string {
  const whole = path.startsWith("/") ? path : `${realPath(".")}/${path}`;
  const segments = whole.split("/").filter((segment) => segment !== "" && segment !== ".");
  return `/${segments.join("/")}`;
}

export function parseCidrs(option: string, values: readonly string[]): Prefix[] {
  return splitAtCommas(values).map((text) => {
    const prefix = parsePrefix(text.trim());
    if (prefix !== undefined) return prefix.network();
    throw new UsageError(`${option} ${quoted(text)} is not a CIDR, such as 10.244.0.0/16 or fd00:10:244::/56`);
  });
}

export interface Endpoint {
  readonly address: Address;
  readonly port: number;
}

/** Parses ADDRESS:PORT. It refuses a host name, whose look-up would contact a server that the operator did not name. */
function parseEndpoint(option: string, typed: string, form: string): Endpoint {
  const refusal = (problem: string): UsageError => new UsageError(`${option} ${quoted(typed)} ${problem}`);
  const parts = typed.trim().split(":");
  const port = parseDecimal(parts.at(-1) ?? "");
  const host = parts.slice(0, -1).join(":");
  const isBracketed = host.startsWith("[") && host.endsWith("]");
  if (host === "" || port < 0 || (host.includes(":") && !isBracketed)) throw refusal(`is not ${form}`);
  if (!isPort(port)) throw refusal(`has no valid port: use 1 to ${PORT_MAX}`);
  const address = parseAddress(isBracketed ? host.slice(1, -1) : host);
  if (address === undefined) throw refusal("has no IP address: names are not looked up, so give the address");
  return { address, port };
}

export function parseTarget(typed: string): Endpoint {
  const target = parseEndpoint("--target", typed, "HOST:PORT, such as 10.96.0.1:443 or [fd00:10:96::1]:443");
  const { address } = target;
  if (!address.isUnspecified() && !address.isLoopback()) return target;
  const advice = "give the address of the node, a pod or a Service";
  throw new UsageError(`--target ${quoted(typed)} would be the probe's own pod: ${advice}`);
}

/** Parses --listen. ":PORT" means every IPv4 address, as with Prometheus's own exporters. */
export function parseListenAddress(typed: string): Endpoint {
  const port = typed.startsWith(":") ? parseDecimal(typed.slice(1)) : -1;
  const whole = isPort(port) ? `0.0.0.0${typed}` : typed;
  return parseEndpoint("--listen", whole, "ADDRESS:PORT, such as 127.0.0.1:9742 or [::]:9742");
}
