// The real kube-proxy on a test node. It takes its Services from a small stand-in for the API server, on the node's loopback.
import { once } from "node:events";
import { createInterface } from "node:readline";
import { startIdleProgram } from "../../testbed/idle-program.ts";
import { TOOLS_PATH } from "../../scripts/lib/paths.ts";
import type { TestNode } from "../support/index.ts";

export type ProxyMode = "iptables-nft" | "iptables-legacy" | "nftables" | "ipvs";

export interface Service {
  /** "namespace/name" */
  name: string;
  /** One for each family. */
  addresses: string[];
  port: number;
  protocols: ("TCP" | "UDP")[];
  endpoints: string[];
  targetPort: number;
}

export const API_ADDRESS = "10.96.0.1";
export const DNS_ADDRESS = "10.96.0.10";

export function apiService(endpoint: string, targetPort = 6443): Service {
  return {
    name: "default/kubernetes",
    addresses: [API_ADDRESS],
    port: 443,
    protocols: ["TCP"],
    endpoints: [endpoint],
    targetPort,
  };
}

export function dnsService(...endpoints: string[]): Service {
  return {
    name: "kube-system/kube-dns",
    addresses: [DNS_ADDRESS],
    port: 53,
    protocols: ["UDP", "TCP"],
    endpoints,
    targetPort: 53,
  };
}

const API_PORT = 18080;

/** Answers each list from a file, and never has news for a watch. */
const API_SERVER = `const lists = JSON.parse(fs.readFileSync("/run/kube-lists.json", "utf8"));
  http.createServer((request, response) => {
    const url = new URL(request.url, "http://api");
    const list = lists[url.pathname.split("/").at(-1)];
    response.writeHead(list ? 200 : 404, { "Content-Type": "application/json" }).flushHeaders();
    if (!list || !url.searchParams.has("watch")) response.end(JSON.stringify(list ?? {}));
  }).listen(${API_PORT}, "127.0.0.1", () => console.log("listening"))`;

const familyOf = (address: string) => (address.includes(":") ? "IPv6" : "IPv4");

function listsOf(services: Service[], nodeAddresses: string[]) {
  const list = (apiVersion: string, kind: string, items: object[]) => ({
    apiVersion,
    kind,
    metadata: { resourceVersion: "1" },
    items,
  });
  const portsOf = ({ protocols }: Service, port: number) =>
    protocols.map((protocol) => ({ name: protocol.toLowerCase(), protocol, port }));
  const metadataOf = ({ name }: Service) => ({ namespace: name.split("/")[0], name: name.split("/")[1] });
  const objects = services.map((service) => ({
    metadata: metadataOf(service),
    spec: {
      type: "ClusterIP",
      clusterIP: service.addresses[0],
      clusterIPs: service.addresses,
      ipFamilies: service.addresses.map(familyOf),
      ports: portsOf(service, service.port),
    },
  }));
  const slices = services.flatMap((service) =>
    service.addresses.map(familyOf).map((addressType) => {
      const { namespace, name } = metadataOf(service);
      const addresses = service.endpoints.filter((address) => familyOf(address) === addressType);
      return {
        metadata: {
          namespace,
          name: `${name}-${addressType.toLowerCase()}`,
          labels: { "kubernetes.io/service-name": name },
        },
        addressType,
        ports: portsOf(service, service.targetPort),
        endpoints: addresses.map((address) => ({ addresses: [address], conditions: { ready: true } })),
      };
    }),
  );
  const addresses = nodeAddresses.map((address) => ({ type: "InternalIP", address }));
  return {
    services: list("v1", "ServiceList", objects),
    endpointslices: list("discovery.k8s.io/v1", "EndpointSliceList", slices),
    servicecidrs: list("networking.k8s.io/v1", "ServiceCIDRList", []),
    nodes: list("v1", "NodeList", [{ metadata: { name: "node-1" }, status: { addresses } }]),
  };
}

/** Lets kube-proxy write its rules, and ends it, so that it mends nothing behind a test's back. */
export async function runKubeProxy(node: TestNode, mode: ProxyMode, services: Service[]) {
  const isDualStack = services.some(({ addresses }) => addresses.length > 1);
  const nodeAddresses = isDualStack ? ["172.30.0.1", "fd00:30::1"] : ["172.30.0.1"];
  node.write("/run/kube-lists.json", JSON.stringify(listsOf(services, nodeAddresses)));
  const api = node.start([process.execPath, "-e", API_SERVER]);
  await once(api.stdout, "data");
  const flags = [
    `--master=http://127.0.0.1:${API_PORT}`,
    `--proxy-mode=${mode.split("-")[0]}`,
    `--cluster-cidr=10.244.0.0/16${isDualStack ? ",fd00:10:244::/56" : ""}`,
    "--hostname-override=node-1",
    "--healthz-bind-address=127.0.0.1:10256",
    // Zero leaves each as it is. The size of the conntrack table is the whole machine's.
    ...["max-per-core", "min", "tcp-timeout-established", "tcp-timeout-close-wait"].map(
      (name) => `--conntrack-${name}=0`,
    ),
    "--oom-score-adj=0",
    // This is the lowest level at which the mode logs the end of a sync.
    `--v=${mode === "ipvs" ? 4 : 2}`,
  ];
  const { pluginsPath } = node;
  const PATH = mode === "iptables-legacy" ? node.useFirewall(mode) : TOOLS_PATH;
  node.pluginsPath = pluginsPath;
  const proxy = node.start(["sh", "-c", 'exec kube-proxy "$@" 2>&1', "sh", ...flags], { env: { PATH } });
  const unsynced = new Set<string | undefined>(nodeAddresses.map(familyOf));
  const log: string[] = [];
  const signal = AbortSignal.timeout(mode === "ipvs" ? 600_000 : 90_000);
  for await (const line of createInterface({ input: proxy.stdout, signal })) {
    log.push(line);
    unsynced.delete(/"[sS]yncProxyRules complete" ipFamily="(\w+)"/.exec(line)?.[1]);
    if (unsynced.size === 0) break;
  }
  if (unsynced.size > 0) throw new Error(`kube-proxy did not sync:\n${log.slice(-30).join("\n")}`);
  for (const child of [proxy, api]) {
    child.kill("SIGKILL");
    await once(child, "exit");
  }
}

export function startIdleKubelet(node: TestNode, ...args: string[]) {
  return startIdleProgram(node, "kubelet", ["--kubeconfig=/etc/kubernetes/kubelet.conf", ...args]);
}
