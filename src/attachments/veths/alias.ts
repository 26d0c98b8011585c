// The alias of a host veth. It lets the kernel vouch for a pod after every file has been lost:
//
//   flannelette/1 <rules> <addresses> <network> <container id> <interface>
//
// The first two fields are lists with commas, or "-". It is set before any rule is. An alias holds 255 bytes: when
// that is too few, the owner is left out, and then the addresses become "?".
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
