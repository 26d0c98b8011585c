// The sets of plugins that are compared.
import { spawnSync } from "node:child_process";
import { createHash } from "node:crypto";
import { copyFileSync, existsSync, mkdirSync, readFileSync, realpathSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { gunzipSync } from "node:zlib";
import { DUAL_STACK, IPV4, IPV6, STOCK_CONFIG, subnetEnv } from "../testbed/network.ts";

/** `newer` is a second peer, and `earlier` another build of ours. Both are for the whole-pod rows only. */
export type Side = "ours" | "peer" | "newer" | "earlier";

const PLUGIN_NAMES = ["bridge", "host-local", "loopback", "portmap", "bandwidth", "firewall"];

export interface Contender {
  readonly side: Side;
  /** Its CNI_PATH. The plugins are copies, so both sides start from one filesystem and a rebuild changes neither. */
  readonly directory: string;
  readonly hasFlannel: boolean;
  readonly version: string;
}

export interface Network {
  readonly dualStack?: boolean;
  /** The plugin masquerades, because flanneld does not. */
  readonly masquerade?: boolean;
  /** The host uses iptables-legacy, and not iptables-nft. */
  readonly legacy?: boolean;
  /** In place of the stock /24. */
  readonly subnet?: string;
}

export function subnetEnvOf({ dualStack, masquerade, subnet = IPV4.FLANNEL_SUBNET }: Network): string {
  return subnetEnv({ ...(dualStack ? DUAL_STACK : IPV4), FLANNEL_SUBNET: subnet, FLANNEL_IPMASQ: !masquerade });
}

/** The stock config, or for a peer with no flannel what flannel would render from it. */
export function configOf(contender: Contender, network: Network): { readonly type: string } {
  if (contender.hasFlannel) return STOCK_CONFIG;
  const families = [{ gateway: network.subnet ?? IPV4.FLANNEL_SUBNET, dst: IPV4.FLANNEL_NETWORK }];
  if (network.dualStack) families.push({ gateway: IPV6.FLANNEL_IPV6_SUBNET, dst: IPV6.FLANNEL_IPV6_NETWORK });
  const ipam = {
    type: "host-local",
    ranges: families.map(({ gateway }) => [{ subnet: gateway.replace("1/", "0/") }]),
    routes: families.map(({ dst }) => ({ dst })),
  };
  const { delegate, ...shared } = STOCK_CONFIG;
  const defaults = { type: "bridge", isGateway: true, ipMasq: network.masquerade === true, mtu: 1450, ipam };
  return { ...shared, ...delegate, ...defaults };
}

/** Debian's builds do not know their version, but their package does. */
function packageVersion(plugins: string): string | undefined {
  const changelog = join(realpathSync(plugins), "../../share/doc/containernetworking-plugins/changelog.Debian.gz");
  if (!existsSync(changelog)) return undefined;
  const heading = /^\S+ \((.+?)\)/.exec(gunzipSync(readFileSync(changelog)).toString());
  return heading === null ? undefined : `Debian's containernetworking-plugins ${heading[1]}`;
}

function describe(program: string, name?: string): string {
  const { stdout, stderr } = spawnSync(program, { env: {}, input: "", encoding: "utf8" });
  const digest = createHash("sha256").update(readFileSync(program)).digest("hex");
  return `${name ?? `${stderr}${stdout}`.split("\n")[0]} (SHA-256 ${digest.slice(0, 12)})`;
}

function makeDirectory(workspace: string, side: Side): string {
  const directory = join(workspace, side);
  mkdirSync(directory);
  return directory;
}

export function installOurs(workspace: string, side: Side, binary: string): Contender {
  const directory = makeDirectory(workspace, side);
  copyFileSync(binary, join(directory, "flannel"));
  for (const name of PLUGIN_NAMES) symlinkSync("flannel", join(directory, name));
  return { side, directory, hasFlannel: true, version: describe(join(directory, "flannel")) };
}

export function installPeer(workspace: string, side: Side, plugins: string): Contender {
  const directory = makeDirectory(workspace, side);
  const hasFlannel = existsSync(join(plugins, "flannel"));
  const names = [...(hasFlannel ? ["flannel"] : []), ...PLUGIN_NAMES];
  for (const name of names) {
    if (!existsSync(join(plugins, name))) throw new Error(`the peer needs a ${name} plugin, and ${plugins} has none`);
    copyFileSync(join(plugins, name), join(directory, name));
  }
  const version = `${describe(join(directory, "bridge"), packageVersion(plugins))}: ${names.join(", ")}`;
  return { side, directory, hasFlannel, version };
}
