// Makes a subnet.env for a node without flanneld, from --subnet, --network and --mtu.
import { quoted } from "../../cni/messages.ts";
import { parseDecimal } from "../../ip/digits.ts";
import { IPV6_MIN_MTU, MAX_MTU, MIN_MTU } from "../../ip/mtu.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { UsageError } from "../../node/spec/directories.ts";
import { parseCidrs } from "../options.ts";

/** Pods get the full MTU by default, since there is no overlay header to leave room for. */
const ETHERNET_MTU = 1500;

function parseMtu(text: string | undefined, subnets: readonly Prefix[]): number {
  if (text === undefined) return ETHERNET_MTU;
  const least = subnets.some((subnet) => subnet.address.family === 6) ? IPV6_MIN_MTU : MIN_MTU;
  const mtu = parseDecimal(text);
  if (mtu >= least && mtu <= MAX_MTU) return mtu;
  throw new UsageError(`--mtu ${quoted(text)} is not a number from ${least} to ${MAX_MTU}`);
}

function familyLines(subnet: Prefix, networks: readonly Prefix[]): string[] {
  const family = subnet.address.family;
  const own = networks.filter((network) => network.address.family === family);
  if (subnet.hostBits() < 2) {
    throw new UsageError(`--subnet ${subnet.text} has no room for a pod: use at least a /${family === 4 ? 30 : 126}`);
  }
  if (!own.some((network) => network.covers(subnet))) {
    const all = networks.map((network) => network.text).join(",");
    throw new UsageError(`--subnet ${subnet.text} is not inside --network ${all}`);
  }
  const stem = family === 4 ? "FLANNEL" : "FLANNEL_IPV6";
  return [
    `${stem}_NETWORK=${own.map((network) => network.text).join(",")}`,
    `${stem}_SUBNET=${subnet.first().next().text}/${subnet.length}`,
  ];
}

/**
 * Returns the file's text in flanneld's format, which upstream's plugin reads too, or undefined without the options.
 */
export function staticSubnetEnv(
  subnetList: readonly string[],
  networkList: readonly string[],
  mtu: string | undefined,
): string | undefined {
  const subnets = parseCidrs("--subnet", subnetList);
  const networks = parseCidrs("--network", networkList);
  if (subnets.length === 0 && networks.length === 0 && mtu === undefined) return undefined;
  if (subnets.length === 0 || networks.length === 0) {
    throw new UsageError("give both --subnet and --network, as in --subnet 10.244.1.0/24 --network 10.244.0.0/16");
  }
  const ofFamily = (other: Prefix): Prefix[] => subnets.filter((own) => own.address.family === other.address.family);
  if (subnets.some((subnet) => ofFamily(subnet).length > 1)) {
    throw new UsageError("--subnet takes at most one IPv4 and one IPv6 subnet");
  }
  const lines = subnets.flatMap((subnet) => familyLines(subnet, networks));
  const unused = networks.find((network) => ofFamily(network).length === 0);
  if (unused !== undefined) throw new UsageError(`--network ${unused.text} has no --subnet of its family`);
  // FLANNEL_IPMASQ=false says that flanneld does not masquerade, which makes the plugin do it.
  return `${lines.join("\n")}\nFLANNEL_MTU=${parseMtu(mtu, subnets)}\nFLANNEL_IPMASQ=false\n`;
}
