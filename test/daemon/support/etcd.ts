// A real etcd beside the switch. Tests read and write it with etcdctl, and so over gRPC, as upstream does.
import type { Launch } from "./flanneld.ts";
import { type Lan, SERVER } from "./lan.ts";
import { ServerProcess } from "./server-process.ts";

export class Etcd {
  readonly url: string;
  readonly dataDirectory: string;
  readonly server: ServerProcess;
  /** Options that etcdctl needs, such as certificates or a user. */
  credentials: string[] = [];
  readonly #lan: Lan;
  #prefixesGiven = 0;

  /** With a "cert-file" among the flags, it serves TLS. */
  constructor(lan: Lan, flags: Record<string, string | number | boolean> = {}) {
    const port = lan.newPort();
    this.#lan = lan;
    this.url = `${"cert-file" in flags ? "https" : "http"}://${SERVER}:${port}`;
    this.dataDirectory = `/run/etcd-${port}`;
    const defaults = {
      "data-dir": this.dataDirectory,
      "listen-client-urls": this.url,
      "advertise-client-urls": this.url,
      "listen-peer-urls": `http://127.0.0.1:${lan.newPort()}`,
      // A lone member elects itself after this time.
      "heartbeat-interval": 20,
      "election-timeout": 100,
    };
    this.server = new ServerProcess(lan, "etcd", { ...defaults, ...flags }, () => this.ctl("get", "probe"));
  }

  /** Runs etcdctl, which has to succeed. */
  async ctl(...args: string[]) {
    const options = [`--endpoints=${this.url}`, "--command-timeout=60s", ...this.credentials];
    const { status, stdout, stderr } = await this.#lan.hub.runAsync(["etcdctl", ...options, ...args]);
    if (status !== 0) throw new Error(`etcdctl ${args.join(" ")}: ${stderr}`);
    return stdout;
  }

  /** A flannel network under a prefix of its own, so that tests do not meet. `null` leaves the config out. */
  async network(config: object | null) {
    const network = new EtcdNetwork(this, `/test-${++this.#prefixesGiven}/network`);
    if (config) await network.setConfig(config);
    return network;
  }
}

export class EtcdNetwork {
  readonly etcd: Etcd;
  readonly prefix: string;

  constructor(etcd: Etcd, prefix: string) {
    this.etcd = etcd;
    this.prefix = prefix;
  }

  get store(): Launch {
    return { args: [`--etcd-endpoints=${this.etcd.url}`, `--etcd-prefix=${this.prefix}`] };
  }

  setConfig(config: object) {
    return this.etcd.ctl("put", `${this.prefix}/config`, JSON.stringify(config));
  }

  /** Writes a node's key. Without `seconds` it has no lease, and so is a reservation. */
  async put(name: string, value: string | object, seconds?: number) {
    const lease = seconds && (await this.etcd.ctl("lease", "grant", `${seconds}`)).split(" ")[1];
    const text = typeof value === "string" ? value : JSON.stringify(value);
    await this.etcd.ctl("put", `${this.prefix}/subnets/${name}`, text, ...(lease ? [`--lease=${lease}`] : []));
  }

  delete(name: string) {
    return this.etcd.ctl("del", `${this.prefix}/subnets/${name}`);
  }

  /** The nodes' keys. `lease` is in hexadecimal, and "0" for none. */
  async keys() {
    const json = await this.etcd.ctl("get", "--prefix", `${this.prefix}/subnets/`, "--write-out=json");
    const { kvs = [] } = JSON.parse(json.replace(/"lease":(\d+)/g, '"lease":"$1"'));
    return kvs.map((kv) => ({
      name: atob(kv.key).split("/subnets/")[1],
      value: atob(kv.value),
      lease: BigInt(kv.lease ?? 0).toString(16),
      revision: kv.mod_revision,
    }));
  }
}

export async function startEtcd(lan: Lan, flags?: ConstructorParameters<typeof Etcd>[1], credentials: string[] = []) {
  const etcd = new Etcd(lan, flags);
  etcd.credentials = credentials;
  await etcd.server.start();
  return etcd;
}
