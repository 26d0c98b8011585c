// The plugins that we replace. FLANNELETTE_UPSTREAM names a directory with another build than Debian's.
import { execFileSync } from "node:child_process";
import { resolve } from "node:path";
import { expect, type TestContext } from "vitest";
import {
  SAVED_CONFIGS,
  STOCK_CONFIG,
  TOOLS_PATH,
  UPSTREAM_PLUGINS,
  type CallOptions,
  type Pod,
  type TestNode,
} from "../../support/index.ts";

const DIRECTORY = resolve(process.env.FLANNELETTE_UPSTREAM ?? UPSTREAM_PLUGINS);

/** Makes a call go to upstream, and its IPAM call too. */
export const UPSTREAM: CallOptions = { from: DIRECTORY, env: { CNI_PATH: DIRECTORY, PATH: TOOLS_PATH } };

/** Builds that know spec 1.1.0 are taken to behave like 1.9.1, and the others like 1.1.1. */
export const UPSTREAM_IS_CURRENT: boolean = JSON.parse(
  execFileSync(`${DIRECTORY}/bridge`, { env: { CNI_COMMAND: "VERSION" }, encoding: "utf8" }),
).supportedVersions.includes("1.1.0");

/** Skips a test that Debian 12's plugins are too old for. With FLANNELETTE_UPSTREAM set to 1.9.1, it runs. */
export function needsCurrentUpstream(skip: TestContext["skip"]) {
  skip(!UPSTREAM_IS_CURRENT, "it needs plugins 1.9.1 in FLANNELETTE_UPSTREAM");
}

/** The versions of the spec that every build of upstream knows. */
export const OLD_VERSIONS = ["0.1.0", "0.2.0", "0.3.0", "0.3.1", "0.4.0", "1.0.0"];

/** Returns a PATH on which `iptables` and its kin are that variant, as update-alternatives would arrange. */
export function chooseIptables(node: TestNode, variant: "nft" | "legacy") {
  return node.useFirewall(`iptables-${variant}`);
}

/** What upstream's flannel hands to bridge, for the harness's subnet.env and `flannelConfig(delegate)`. */
export function rendered(delegate = {}, subnets = ["10.244.1.0/24"]) {
  const network = (subnet: string) => (subnet.includes(":") ? "fd00:10:244::/56" : "10.244.0.0/16");
  const ipam = {
    ranges: subnets.map((subnet) => [{ subnet }]),
    routes: subnets.map((subnet) => ({ dst: network(subnet) })),
    type: "host-local",
  };
  const defaults = {
    cniVersion: "1.0.0",
    ipMasq: false,
    ipam,
    isGateway: true,
    mtu: 1450,
    name: "cbr0",
    type: "bridge",
  };
  const config = { ...defaults, ...STOCK_CONFIG.delegate, ...delegate };
  return Object.fromEntries(Object.entries(config).sort(([a], [b]) => (a < b ? -1 : 1)));
}

/** Caches the result of a pod's ADD on cbr0, as libcni does for every runtime. */
export function cacheResult(node: TestNode, pod: Pod, result: object) {
  const entry = { kind: "cniCacheV1", containerId: pod.id, ifName: "eth0", networkName: "cbr0", result };
  node.write(`/var/lib/cni/results/cbr0-${pod.id}-eth0`, JSON.stringify(entry));
}

/** No distribution packages upstream's flannel, so this plays its small part: it saves a config and runs bridge on it. */
export class UpstreamFlannel {
  readonly #node: TestNode;
  readonly #options: CallOptions;

  constructor(node: TestNode, path = TOOLS_PATH) {
    this.#node = node;
    this.#options = { ...UPSTREAM, env: { ...UPSTREAM.env, PATH: path } };
  }

  save(pod: Pod, config: object) {
    this.#node.write(`${SAVED_CONFIGS}/${pod.id}`, JSON.stringify(config), 0o600);
  }

  add(pod: Pod, config: Record<string, unknown>) {
    this.save(pod, config);
    return this.#node.add(pod, config, this.#options);
  }

  /** Upstream's flannel drops the saved config whatever bridge says, so the runtime's next DEL always succeeds. */
  #del(pod: Pod) {
    const file = `${SAVED_CONFIGS}/${pod.id}`;
    const saved = this.#node.read(file);
    const { error } = this.#node.cni("DEL", pod, saved, { ...this.#options, as: JSON.parse(saved).type });
    this.#node.remove(file);
    return error;
  }

  del(pod: Pod) {
    expect(this.#del(pod)).toBeUndefined();
  }

  /** For a pod masqueraded through nftables: bridge's last step, after link and lease, may miss its iptables chain. */
  delMissingItsChain(pod: Pod) {
    const error = this.#del(pod);
    if (error) expect(error.text).toMatch(/Chain 'CNI-\w+' does not exist/);
  }
}
