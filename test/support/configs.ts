import { STOCK_CONFIG } from "../../testbed/network.ts";

export * from "../../testbed/network.ts";

export const LEASES = "/var/lib/cni/networks";
export const SAVED_CONFIGS = "/var/lib/cni/flannel";

/** The stock config at a version that has CHECK. `delegate` adds to the stock delegate; `rest` replaces top-level keys. */
export function flannelConfig(delegate = {}, rest = {}) {
  return { ...STOCK_CONFIG, cniVersion: "1.0.0", delegate: { ...STOCK_CONFIG.delegate, ...delegate }, ...rest };
}

/** One range set for each subnet. */
export function rangeSets(...subnets: string[]) {
  return subnets.map((subnet) => [{ subnet }]);
}

/** A bridge that is the gateway of 10.1.0.0/24. `ipam` adds to the host-local section. */
export function bridgeConfig(options = {}, ipam = {}) {
  return {
    cniVersion: "1.0.0",
    name: "net",
    type: "bridge",
    isGateway: true,
    ipam: { type: "host-local", ranges: rangeSets("10.1.0.0/24"), ...ipam },
    ...options,
  };
}

/** A bridge with no IPAM. */
export function layer2Config(options = {}) {
  return { cniVersion: "1.0.0", name: "net", type: "bridge", ...options };
}

/** Its `type` makes the harness run the binary under the name host-local. */
export function hostLocalConfig(ipam = {}, rest = {}) {
  return bridgeConfig({ type: "host-local", isGateway: undefined, ...rest }, ipam);
}

/** The input of GC: `config` at 1.1.0 with the pods whose eth0 is to be kept. */
export function keeping(config: object, pods: { id: string; ifname?: string }[]) {
  const valid = pods.map(({ id, ifname = "eth0" }) => ({ containerID: id, ifname }));
  return { ...config, cniVersion: "1.1.0", "cni.dev/valid-attachments": valid };
}
