// A cluster with running pods, and a way to run the fixes that doctor prints.
import type { Flanneld } from "../../testbed/flanneld.ts";
import { STOCK_CONFIG, type Pod } from "../support/index.ts";
import { newCluster } from "./cluster.ts";
import { addPods, CONFLIST, TOOL } from "./support.ts";

/** Node one has `count` pods, which follow its conflist as it is at the time. Node two has `remote`. */
export async function clusterWithPods(options?: Partial<Flanneld>, count = 2) {
  const cluster = await newCluster(options);
  const { one, two } = cluster;
  const config = () => ({ ...STOCK_CONFIG, ...JSON.parse(one.read(CONFLIST)).plugins[0] });
  return {
    ...cluster,
    pods: count === 0 ? [] : addPods(one, count),
    remote: addPods(two, 1)[0],
    addPod: () => addPods(one, 1, config())[0],
    deletePod: (pod: Pod) => one.del(pod, config()),
  };
}

export type Running = Awaited<ReturnType<typeof clusterWithPods>>;

/** Runs it in a shell on node one. What it asks of kubectl is then done as Kubernetes would do it. */
export function runFix(running: Running, fix: string) {
  const { one, pods } = running;
  // In a node, the entries of /etc are links to the machine's.
  one.sh("for entry in /etc/sysctl.d /etc/modules-load.d; do [ ! -L $entry ] || { rm $entry; mkdir $entry; }; done");
  const output = one.sh(`kubectl() { echo "kubectl $*"; }\nflannelette() { ${TOOL} "$@"; }\n${fix}`);
  if (output.includes("kubectl -n kube-flannel delete pod -l app=flannel")) one.restartFlanneld();
  for (const [, name] of output.matchAll(/^kubectl -n shop delete pod (\S+)$/gm)) {
    const position = pods.findIndex((pod) => pod.name === name);
    running.deletePod(pods[position]);
    pods[position] = running.addPod();
  }
}
