// subnet.env, through which the daemon tells the CNI plugin this node's subnets. The bytes are upstream's.
import { parsePrefix, Prefix } from "../ip/prefix.ts";
import { type NetworkConfig, prefixIn } from "../overlay/network.ts";
import { readTextIfPresent } from "../sys/files.ts";
import { trimmedLines } from "../sys/hand-edited-text.ts";
import { replaceFile } from "../sys/replace-file.ts";

const MAX_FILE_BYTES = 65536;

export function subnetFileText(
  config: NetworkConfig,
  subnets: readonly Prefix[],
  mtu: number,
  masquerades: boolean,
): string {
  let text = "";
  for (const subnet of subnets) {
    const family = subnet.address.family;
    const key = family === 4 ? "FLANNEL" : "FLANNEL_IPV6";
    const gateway = new Prefix(subnet.address.next(), subnet.length);
    text += `${key}_NETWORK=${prefixIn(config.networks, family)?.text ?? ""}\n${key}_SUBNET=${gateway.text}\n`;
  }
  return `${text}FLANNEL_MTU=${mtu}\nFLANNEL_IPMASQ=${masquerades}\n`;
}

/** A file that cannot be read counts as empty. */
function currentText(path: string): string {
  try {
    return readTextIfPresent(path, MAX_FILE_BYTES) ?? "";
  } catch {
    return "";
  }
}

/** Writes `text`, unless the file holds that or `toleratedText`. Returns whether it had to. */
export function ensureSubnetFile(path: string, text: string, toleratedText: string): boolean {
  const current = currentText(path);
  if (current === text || current === toleratedText) return false;
  replaceFile(path, Buffer.from(text), 0o644);
  return true;
}

/** Reads the subnets that this node had before, IPv4 first. */
export function readPreviousSubnets(path: string): Prefix[] {
  const lines = trimmedLines(currentText(path));
  const subnets: Prefix[] = [];
  for (const start of ["FLANNEL_SUBNET=", "FLANNEL_IPV6_SUBNET="]) {
    const line = lines.find((candidate) => candidate.startsWith(start)) ?? "";
    const subnet = parsePrefix(line.slice(start.length));
    if (subnet !== undefined) subnets.push(subnet.network());
  }
  return subnets;
}
