// Addresses that the caller asks for.
import { argument, argumentError } from "../cni/args.ts";
import type { Call } from "../cni/call.ts";
import type { Field } from "../cni/config-field.ts";
import { CniError, INVALID_CONFIG } from "../cni/errors.ts";
import { excerpt, quoted } from "../cni/messages.ts";
import { type Address, parseAddress } from "../ip/address.ts";
import { parsePrefix } from "../ip/prefix.ts";
import type { RangeSet } from "../config/range.ts";

const REMEDY = "write one address, such as 10.244.1.7 or 10.244.1.7/24";

/** Parses an address. A prefix length is ignored, since the pod gets its subnet's. */
function parseRequest(text: string): Address | undefined {
  return text.includes("/") ? parsePrefix(text)?.address : parseAddress(text);
}

function fromList(list: Field): Address[] {
  return list.items().map((item) => {
    const text = item.string();
    const address = parseRequest(text);
    if (address !== undefined) return address;
    const problem = text === "" ? "cannot understand ip: it is empty" : `invalid IP address ${excerpt(text)}`;
    throw item.invalid(problem, REMEDY);
  });
}

function fromArguments(args: string): Address[] {
  const text = argument(args, "IP");
  const address = parseRequest(text);
  if (address !== undefined) return [address];
  if (text === "") return [];
  const problem = `error parsing value of pair ${quoted(`IP=${text}`)}: invalid IP address ${excerpt(text)}`;
  throw argumentError(problem, REMEDY);
}

/**
 * Returns at most one address for each range set. Within a set, runtimeConfig beats `args`, and `args` beats CNI_ARGS,
 * as the CNI conventions ask.
 */
export function requestedAddresses(call: Call, sets: readonly RangeSet[]): Address[] {
  const root = call.conf.root;
  const runtime = fromList(root.get("runtimeConfig").get("ips"));
  const args = fromList(root.get("args").get("cni").get("ips"));
  const environment = fromArguments(call.args).filter(
    (address) => args.length === 0 || sets.some((set) => set.contains(address)),
  );
  if (runtime.length + args.length + environment.length === 0) return [];

  const granted: Address[] = [];
  const leftOver = new Set<string>();
  for (const source of [runtime, args, environment]) {
    const fromStrongerSources = granted.length;
    for (const address of source) {
      const set = sets.find((candidate) => candidate.contains(address));
      const rival = set === undefined ? -1 : granted.findIndex((other) => set.contains(other));
      if (set !== undefined && rival < 0) granted.push(address);
      else if (set === undefined || (rival >= fromStrongerSources && granted[rival]?.text !== address.text)) {
        leftOver.add(address.text);
      }
    }
  }
  if (leftOver.size === 0) return granted;
  const ranges = sets.map((set) => set.text()).join("; ");
  const remedy = `in runtimeConfig.ips, args.cni.ips or CNI_ARGS, ask for at most one address from each of: ${ranges}`;
  throw new CniError(INVALID_CONFIG, `failed to allocate all requested IPs: ${[...leftOver].join(" ")}`, remedy);
}
