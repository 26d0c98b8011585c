// The acts of the node's other programs: kube-proxy, Docker, and a service of the host.
import type { Packet } from "./agent.ts";
import { CONTAINERS, HOST_PORTS, LOCALHOST, NODE_ADDRESSES, SERVER_PORT } from "./model.ts";
import { passes, place } from "./rules.ts";
import type { Act, Scene } from "./scene.ts";

/** A Service's address, with a port that pods also publish. */
export const CLUSTER_IP = { protocol: "tcp", address: "10.96.0.1", port: 8080 } as const;
const NODE_PORT = 5354;
const DOCKER_PORT = 8081;

// kube-proxy's iptables mode, with one Service that has a node port. It opens every link to 127.0.0.1, and guards that itself.
const KUBE_PROXY = `*mangle
:KUBE-PROXY-CANARY -
COMMIT
*filter
:KUBE-FIREWALL -
-A KUBE-FIREWALL ! -s 127.0.0.0/8 -d 127.0.0.0/8 -m conntrack ! --ctstate RELATED,ESTABLISHED,DNAT -j DROP
COMMIT
*nat
:KUBE-SERVICES -
:KUBE-SVC -
:KUBE-POSTROUTING -
-A KUBE-SERVICES -d ${CLUSTER_IP.address} -p tcp --dport ${CLUSTER_IP.port} -j KUBE-SVC
-A KUBE-SERVICES -p udp --dport ${NODE_PORT} -m addrtype --dst-type LOCAL -j KUBE-SVC
-A KUBE-SVC -j MARK --or-mark 0x4000
-A KUBE-SVC -p tcp -j DNAT --to-destination ${CONTAINERS.service}:${SERVER_PORT}
-A KUBE-SVC -p udp -j DNAT --to-destination ${CONTAINERS.service}:${SERVER_PORT}
-A KUBE-POSTROUTING -m mark ! --mark 0x4000/0x4000 -j RETURN
-A KUBE-POSTROUTING -j MARK --xor-mark 0x4000
-A KUBE-POSTROUTING -j MASQUERADE
COMMIT`;

// Docker with one published port. It drops what it does not know, so flanneld's rules for the pods come with it.
const DOCKER = `*filter
:FORWARD DROP
:DOCKER -
:FLANNEL-FWD -
-A DOCKER -i docker0 -j ACCEPT
-A DOCKER -o docker0 -j ACCEPT
-A FLANNEL-FWD -s 10.244.0.0/16 -j ACCEPT
-A FLANNEL-FWD -d 10.244.0.0/16 -j ACCEPT
-A FORWARD -j DOCKER
COMMIT
*nat
:DOCKER -
-A DOCKER -p tcp --dport ${DOCKER_PORT} -j DNAT --to-destination ${CONTAINERS.docker}:${SERVER_PORT}
-I POSTROUTING -s 172.17.0.0/16 ! -o docker0 -j MASQUERADE
COMMIT`;

const FIRST = () => 0;
const LAST = (length: number) => length;

async function load(scene: Scene, program: string, rules: string) {
  scene.note(`${program} starts`);
  const script = `echo 1 >/proc/sys/net/ipv4/ip_forward; echo "$1" | iptables-restore --noflush`;
  await scene.both((twin) => twin.sh(script, rules));
}

/** A program writes its rules when it misses them, and can read the tables. */
function starting(receiver: string, weight: number, run: Act["run"]): Act {
  const mayStart = ({ model }: Scene) =>
    !model.isLoadedByNft && !model.rules.some((rule) => rule.receiver === receiver);
  return { weight: (scene) => (mayStart(scene) ? weight : 0), run };
}

export const PROGRAMS: Record<string, Act> = {
  "kube-proxy starts": starting("service", 3, async (scene) => {
    await load(scene, "kube-proxy", KUBE_PROXY);
    await scene.sh("echo 1 >/proc/sys/net/ipv4/conf/all/route_localnet");
    await place(scene, { table: "filter", chain: "INPUT", text: "-j KUBE-FIREWALL" }, FIRST);
    await place(scene, { table: "nat", chain: "POSTROUTING", text: "-j KUBE-POSTROUTING" }, FIRST);
    for (const chain of ["PREROUTING", "OUTPUT"]) {
      const matches = (packet: Packet) =>
        passes(chain, packet) && (packet.port === NODE_PORT || packet.address === CLUSTER_IP.address);
      const text = "-j KUBE-SERVICES";
      await place(scene, { table: "nat", chain, text, effect: "diverts", receiver: "service", matches }, FIRST);
    }
  }),
  "Docker starts": starting("docker", 2, async (scene) => {
    await load(scene, "Docker", DOCKER);
    await place(scene, { table: "filter", chain: "FORWARD", text: "-j FLANNEL-FWD" }, LAST);
    for (const chain of ["PREROUTING", "OUTPUT"]) {
      const sparesLocalhost = chain === "OUTPUT";
      const matches = (packet: Packet) =>
        passes(chain, packet) && packet.port === DOCKER_PORT && !(sparesLocalhost && packet.address === LOCALHOST);
      const text = `${sparesLocalhost ? "! -d 127.0.0.0/8 " : ""}-m addrtype --dst-type LOCAL -j DOCKER`;
      await place(scene, { table: "nat", chain, text, effect: "diverts", receiver: "docker", matches }, LAST);
    }
  }),
  "a service of the host starts or stops": {
    weight: ({ model }) => (model.hostListens ? 1 : 3),
    async run(scene) {
      const { model } = scene;
      model.hostListens = !model.hostListens;
      scene.note(`a service of the host ${model.hostListens ? "listens on" : "leaves"} the published ports`);
      const endpoints = [...NODE_ADDRESSES, LOCALHOST].flatMap((address) =>
        HOST_PORTS.map((port) => ({ ...port, address })),
      );
      await scene.both((twin) => (model.hostListens ? twin.listen("host", "host", endpoints) : twin.stop("host")));
    },
  },
};
