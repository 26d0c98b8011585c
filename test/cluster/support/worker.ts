// One node of the cluster. Each boot is a new sandbox, and only the directories on its disk outlast it.
import { randomUUID } from "node:crypto";
import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { join } from "node:path";
import { V4, V6 } from "../../../testbed/flanneld.ts";
import { toolPath } from "../../../scripts/tools/index.ts";
import { importImage, startContainerd } from "../../clients/support/containerd.ts";
import { hireJanitor } from "../../clients/support/janitor.ts";
import { openSandbox, type Sandbox } from "../../clients/support/sandbox.ts";
import { CHECKOUT, CNI_PATH, TOOLS_PATH, UPSTREAM_PLUGINS } from "../../support/index.ts";
import type { Api } from "./api.ts";
import { copyCredentials } from "./control-plane.ts";
import { BUSYBOX, importFlannelImages } from "./images.ts";
import { coverSysctl, startKubelet, startKubeProxy, stopKubelet, type ProxyMode } from "./node-daemons.ts";
import { SWITCH, type Switch } from "./switch.ts";

const DISKS = join(CHECKOUT, ".cache/cluster");
const ON_DISK = ["/etc/cni", "/opt/cni", "/var/lib/cni", "/var/lib/containerd", "/var/lib/kubelet"];

/** The plugins' PATH. On a legacy node the kubelet and kube-proxy search it first too. */
const RUNTIME_PATH = "/run/runtime-bin";

/** What kubeadm's packages put into the plugin directory, as far as flannel needs it. */
export const DEBIAN_PLUGINS = ["bridge", "host-local", "portmap", "loopback", "bandwidth"];

export interface WorkerOptions {
  dualStack: boolean;
  proxyMode: ProxyMode;
  /** Start with an empty plugin directory, and give plugins a PATH without iptables. */
  bare: boolean;
  isLegacy: boolean;
}

export class Worker {
  /** Node N has the address 172.30.0.N and the pods 10.244.N.0/24. */
  readonly number: number;
  readonly name: string;
  address: string;
  readonly #api: Api;
  readonly #switch: Switch;
  readonly #options: WorkerOptions;
  readonly #disk: string;
  readonly #dismissJanitor: () => void;
  #sandbox: Sandbox | undefined;

  constructor(number: number, api: Api, network: Switch, options: WorkerOptions) {
    this.number = number;
    this.name = `node${number}`;
    this.address = V4.nodeAddress(number);
    this.#api = api;
    this.#switch = network;
    this.#options = options;
    mkdirSync(DISKS, { recursive: true });
    this.#disk = mkdtempSync(join(DISKS, `${this.name}-`));
    this.#dismissJanitor = hireJanitor("rm", "-rf", this.#disk);
  }

  /** The namespaces and files of the present boot. */
  get host() {
    return this.#sandbox!.node;
  }

  get #families() {
    return this.#options.dualStack ? [V4, V6] : [V4];
  }

  get #path() {
    return this.#options.isLegacy ? `${RUNTIME_PATH}:${TOOLS_PATH}` : TOOLS_PATH;
  }

  /** The first boot. The Node is made here so that its podCIDRs follow from its number. */
  async join() {
    const { bare } = this.#options;
    const podCIDRs = this.#families.map(({ podAddress, length }) => `${podAddress(this.number, 0)}/${length}`);
    this.#api.apply({ apiVersion: "v1", kind: "Node", metadata: { name: this.name }, spec: { podCIDRs } });

    const sandbox = await this.#powerOn();
    this.host.must(["mkdir", CNI_PATH, "/etc/cni/net.d"]);
    if (!bare) this.host.must(["cp", ...DEBIAN_PLUGINS.map((name) => `${UPSTREAM_PLUGINS}/${name}`), CNI_PATH]);
    this.#startRuntime(sandbox);
    importFlannelImages(sandbox);
    this.#startKubernetes(sandbox);
  }

  /** As after a power cut: no pod gets its DEL, and links, rules and /run are gone. */
  async reboot() {
    this.#switch.unplug(this.number);
    this.#sandbox!.close();
    const sandbox = await this.#powerOn();
    coverSysctl(this.host, "kernel/random/boot_id", randomUUID());
    this.#startRuntime(sandbox);
    this.#startKubernetes(sandbox);
  }

  /** Gives the running node another IPv4 address, as DHCP might, and restarts only its kubelet. */
  async moveTo(address: string) {
    await stopKubelet(this.host);
    this.host.ip(
      `address delete ${this.address}/${V4.length} dev eth0`,
      `address add ${address}/${V4.length} dev eth0`,
      `route replace default via ${V4.nodeAddress(SWITCH)}`,
    );
    this.address = address;
    startKubelet(this.#sandbox!, [address], this.#path);
  }

  importImage(archive: string) {
    importImage(this.#sandbox!, archive);
  }

  logs(noise: RegExp) {
    return this.#sandbox?.logs(noise) ?? "";
  }

  close() {
    this.#sandbox?.close();
    rmSync(this.#disk, { recursive: true, force: true });
    this.#dismissJanitor();
  }

  async #powerOn() {
    this.#sandbox = await openSandbox({ hostname: this.name, subnet: null });
    for (const directory of ON_DISK) {
      this.host.sh('mkdir -p "$1$2" "$2"; mount -n --bind "$1$2" "$2"', this.#disk, directory);
    }
    // What Kubernetes asks of every node.
    this.host.sh(`cd /proc/sys/net
      for name in ipv4/ip_forward ipv6/conf/all/forwarding bridge/bridge-nf-call-iptables bridge/bridge-nf-call-ip6tables
      do echo 1 >$name; done`);
    this.#switch.plug(this.host, this.number);
    copyCredentials(this.#api.host, this.host);
    return this.#sandbox;
  }

  #startRuntime(sandbox: Sandbox) {
    startContainerd(sandbox, { withIptables: !this.#options.bare, pause: BUSYBOX });
    if (!this.#options.isLegacy) return;
    for (const family of ["iptables", "ip6tables"]) {
      for (const verb of ["", "-save", "-restore"]) {
        this.host.must(["ln", "-sf", toolPath(`${family}-legacy${verb}`), `${RUNTIME_PATH}/${family}${verb}`]);
      }
    }
  }

  #startKubernetes(sandbox: Sandbox) {
    const addresses = this.#families.map(({ nodeAddress }) => nodeAddress(this.number));
    startKubelet(sandbox, addresses, this.#path);
    startKubeProxy(sandbox, this.#options.proxyMode, this.#path);
  }
}
