// Writes and parses the alias of a host veth, which describes the pod even after every file has been lost:
//
//   flannelette/1 <rules> <addresses> <network> <container id> <interface>
//   flannelette/1 iptables,macspoofchk 10.244.1.2/24,fd00::2/64 cbr0 3f1c9a7b eth0
//
// <rules> and <addresses> are lists with commas, or "-" if empty. <rules> holds the kinds below, and is set before any
// rule is made. <interface> is percent-encoded. An alias holds 255 bytes. If that is too few, the last three fields
// are left out, and if it is still too few, <addresses> becomes "?".
import { type Attachment, escapeName, isIdentifier, unescapeName } from "../../cni/attachment.ts";
import { parsePrefix, type Prefix } from "../../ip/prefix.ts";
import { ALIAS_MAX } from "../../netlink/route/link.ts";

const FORMAT = "flannelette/1";
const NONE = "-";
const TOO_MANY = "?";

export const NFT_MASQUERADE = "masquerade";
export const IPTABLES_MASQUERADE = "iptables";
export const SPOOF_CHECK = "macspoofchk";

export interface VethAlias {
  readonly rules: readonly string[];
  readonly addresses: readonly Prefix[];
  /** False if `addresses` is incomplete, as after "?". */
  readonly listsAddresses: boolean;
  readonly owner: Attachment | undefined;
}

export function formatAlias(owner: Attachment, addresses: readonly Prefix[], rules: readonly string[]): string {
  const start = `${FORMAT} ${rules.join(",") || NONE}`;
  const addressed = `${start} ${addresses.map((address) => address.text).join(",") || NONE}`;
  const whole = `${addressed} ${owner.network} ${owner.containerId} ${escapeName(owner.ifName)}`;
  return [whole, addressed].find((alias) => alias.length <= ALIAS_MAX) ?? `${start} ${TOO_MANY}`;
}

function splitList(text: string): string[] {
  return text === NONE ? [] : text.split(",");
}

function parseOwner(network: string, containerId: string, escapedName: string): Attachment | undefined {
  const ifName = unescapeName(escapedName);
  const isUsable = isIdentifier(network) && isIdentifier(containerId) && ifName !== "" && !ifName.includes("/");
  return isUsable ? { network, containerId, ifName } : undefined;
}

export function parseAlias(alias: string): VethAlias | undefined {
  if (!alias.startsWith(`${FORMAT} `)) return undefined;
  const words = alias.split(" ");
  const written = splitList(words[2] ?? TOO_MANY);
  const addresses: Prefix[] = [];
  for (const text of written) {
    const address = parsePrefix(text);
    if (address !== undefined) addresses.push(address);
  }
  return {
    rules: splitList(words[1] ?? NONE),
    addresses,
    listsAddresses: addresses.length === written.length,
    owner: parseOwner(words[3] ?? "", words[4] ?? "", words[5] ?? ""),
  };
}
