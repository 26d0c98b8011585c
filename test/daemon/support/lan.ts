// A switch with throwaway nodes on it. Servers run beside the switch, and no link leads out.
import { once } from "node:events";
import type { Server } from "node:net";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { afterAll, beforeAll, onTestFinished, vi } from "vitest";
import { holdNamespaces } from "../../../testbed/holder.ts";
import { startNode, type ThrowawayNode } from "../../../testbed/throwaway-node.ts";
import { TestNode } from "../../support/node.ts";

/** The switch's own addresses: those of every server, and everyone's default gateway. */
export const SERVER = "172.30.0.254";
export const SERVER_V6 = "fd00:30::254";

const NO_DAD = "echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad";

/** Repeats `attempt` until it no longer throws. The bound only ever ends a run that has already failed. */
export function eventually<T>(attempt: () => T | Promise<T>, timeout = 120_000) {
  return vi.waitFor(attempt, { timeout, interval: 10 });
}

/** Node N is called node-N. Its eth0 has 172.30.0.N and fd00:30::N, and default routes to the switch. */
export class LanNode extends TestNode {
  lan!: Lan;
  number = 0;

  get name() {
    return `node-${this.number}`;
  }

  get address() {
    return `172.30.0.${this.number}`;
  }

  get addressV6() {
    return `fd00:30::${this.number}`;
  }

  /** The subnets that tests give it, by convention. */
  get subnet() {
    return `10.244.${this.number}.0/24`;
  }

  get subnetV6() {
    return `fd00:10:244:${this.number}::/64`;
  }

  /** Replaces a file at the top of the node's own /etc, where the machine's files are only links. */
  writeEtc(name: string, text: string) {
    this.must(["sh", "-ec", 'rm -f "/etc/$1"; cat >"/etc/$1"', "sh", name], { input: text });
  }
}

export class Lan {
  /** Holds the switch. Servers are started in it. */
  hub!: ThrowawayNode;
  #relay!: ReturnType<ThrowawayNode["start"]>;
  readonly #awaitedRelays: (() => void)[] = [];
  readonly #ways = new Map<string, Promise<string>>();
  #nodesMade = 0;
  #portsGiven = 0;

  async open() {
    this.hub = await startNode();
    this.hub.sh(NO_DAD);
    this.hub.ip(
      "link add switch address 02:00:00:00:00:fe type bridge mcast_snooping 0",
      `address add ${SERVER}/24 dev switch`,
      `address add ${SERVER_V6}/64 dev switch`,
      "link set switch up",
    );
    this.#relay = this.hub.start([process.execPath, join(import.meta.dirname, "relay.ts")]);
    createInterface({ input: this.#relay.stdout }).on("line", () => this.#awaitedRelays.shift()!());
  }

  close() {
    this.hub?.close();
  }

  /** Adds a node that lasts until the current test ends. */
  async addNode() {
    const number = ++this.#nodesMade;
    const node = new LanNode(await holdNamespaces({ beside: this.hub.pid, hostname: `node-${number}` }));
    onTestFinished(() => node.close());
    Object.assign(node, { lan: this, number });
    this.hub.ip(
      `link add port${number} type veth peer name eth0 netns ${node.pid}`,
      `link set port${number} master switch up`,
    );
    node.sh(`
      echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad; ${NO_DAD}
      rm -f /etc/resolv.conf; echo nameserver ${SERVER} >/etc/resolv.conf
      ip -batch - <<END
        link set eth0 up
        address add ${node.address}/24 dev eth0
        address add ${node.addressV6}/64 dev eth0 nodad
        route add default via ${SERVER}
        route add default via ${SERVER_V6}\nEND`);
    return node;
  }

  /** A port of the switch that nothing has had yet. */
  newPort() {
    return 10_000 + this.#portsGiven++;
  }

  #addRelay(from: object, to: object) {
    this.#relay.stdin.write(`${JSON.stringify({ from, to })}\n`);
    return new Promise<void>((resolve) => this.#awaitedRelays.push(resolve));
  }

  /** The path of a Unix socket through which this process reaches a TCP port on the LAN. */
  wayTo(host: string, port: number) {
    const path = `/run/to-${host}-${port}.sock`;
    const open = () => this.#addRelay({ path }, { host, port }).then(() => this.hub.path(path));
    return this.#ways.getOrInsertComputed(path, open);
  }

  /** Puts a server of this process on a port of the switch until the current test ends. Returns the port. */
  async expose(server: Server, port = this.newPort()) {
    const path = `/run/from-${port}.sock`;
    await once(server.listen(this.hub.path(path)), "listening");
    onTestFinished(() => void server.close());
    await this.#addRelay({ host: "::", port }, { path });
    return port;
  }
}

/** A LAN that all tests of the file share. */
export function useLan() {
  const lan = new Lan();
  beforeAll(() => lan.open());
  afterAll(() => lan.close());
  return lan;
}
