// What flanneld and the stock kube-flannel manifest put on a node.

export const SUBNET_FILE = "/run/flannel/subnet.env";

export const IPV4 = { FLANNEL_NETWORK: "10.244.0.0/16", FLANNEL_SUBNET: "10.244.1.1/24" };
export const IPV6 = { FLANNEL_IPV6_NETWORK: "fd00:10:244::/56", FLANNEL_IPV6_SUBNET: "fd00:10:244:1::1/64" };
export const DUAL_STACK = { ...IPV4, ...IPV6 };

/** The text of a subnet.env. Unless `values` says otherwise, the MTU is VXLAN's and flanneld does the masquerading. */
export function subnetEnv(values: Readonly<Record<string, string | number | boolean>> = IPV4): string {
  const all = { ...values };
  all["FLANNEL_MTU"] ??= 1450;
  all["FLANNEL_IPMASQ"] ??= true;
  return Object.entries(all)
    .map(([key, value]) => `${key}=${value}\n`)
    .join("");
}

/** What a runtime hands to the first plugin of the stock conflist. */
export const STOCK_CONFIG = {
  cniVersion: "0.3.1",
  name: "cbr0",
  type: "flannel",
  delegate: { hairpinMode: true, isDefaultGateway: true },
};
