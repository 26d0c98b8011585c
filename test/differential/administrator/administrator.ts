// The administrator's acts on the node as a whole: flushing, saving, restoring, stopping, rebooting and rolling back.
import { masqueradeChainOf, NETWORKS, portsChainOf, type Rule } from "./model.ts";
import { destroyPod } from "./runtime.ts";
import type { Act, Scene } from "./scene.ts";

const SAVED = "/var/lib/saved-rules";
const TABLES = ["nat", "filter", "mangle"];

/** iptables-restore leaves a table alone that its input lacks. This input empties each, as netfilter-persistent's flush does. */
const EMPTY_TABLES = String.raw`printf '*nat\nCOMMIT\n*mangle\nCOMMIT\n*filter\n:FORWARD ACCEPT\nCOMMIT\n'`;
const SAVE = { iptables: `iptables-save >${SAVED}`, nft: `nft list ruleset >${SAVED}` };
const LOAD = {
  iptables: `${EMPTY_TABLES} | iptables-restore; iptables-restore <${SAVED}`,
  nft: `(echo flush ruleset; cat ${SAVED}) | nft -f -`,
};

/** What k3s-killall.sh does to the network once it has killed the pods. */
const K3S_STOP = `ip link del cni0 || true; rm -rf /var/lib/cni
iptables-save | grep -v KUBE- | grep -v CNI- | grep -iv flannel | iptables-restore`;

/** Whether a command of nft's touches the rules of iptables. */
const sharesRuleset = ({ backend }: Scene) => backend === "iptables-nft";

function forget({ model }: Scene, isGone: (rule: Rule) => boolean) {
  model.rules = model.rules.filter((rule) => !isGone(rule));
}

async function flushChain(scene: Scene) {
  const { model, random } = scene;
  const shared = ["CNI-HOSTPORT-DNAT", "CNI-HOSTPORT-MASQ", "CNI-HOSTPORT-SETMARK"];
  const own = [...model.someChain(portsChainOf, random), ...model.someChain(masqueradeChainOf, random)];
  const [table, chain] = random.pick([
    ...["PREROUTING", "OUTPUT", "POSTROUTING", ...shared, ...own].map((name) => ["nat", name]),
    ["mangle", "PREROUTING"],
    ["filter", "INPUT"],
  ]);
  await scene.sh(`iptables -t ${table} -F ${chain} || true`);
  forget(scene, (rule) => rule.table === table && rule.chain === chain);
  model.flushedChains.add(chain);
  model.hasEmptiedMangle ||= table === "mangle";
}

async function flushTable(scene: Scene) {
  const table = scene.random.pick(["nat", ...TABLES]);
  const more = table === "filter" ? "; iptables -P FORWARD ACCEPT" : "";
  await scene.sh(`iptables -t ${table} -F${scene.random.oneIn(2) ? `; iptables -t ${table} -X` : ""}${more}`);
  forget(scene, (rule) => rule.table === table);
  scene.model.hasEmptiedMangle ||= table === "mangle";
}

async function flushRuleset(scene: Scene) {
  await scene.sh("nft flush ruleset");
  if (!sharesRuleset(scene)) return;
  forget(scene, () => true);
  scene.model.isLoadedByNft = false;
  scene.model.hasEmptiedMangle = true;
}

async function save(scene: Scene) {
  const { model, random } = scene;
  const by = model.isLoadedByNft || random.oneIn(4) ? "nft" : "iptables";
  await scene.sh(SAVE[by]);
  model.saved = {
    by,
    rules: [...model.rules],
    attachments: [...model.live, ...model.ghosts.map((ghost) => ghost.attachment)],
  };
}

async function load(scene: Scene) {
  const { model } = scene;
  const { by, rules, attachments } = model.saved!;
  await scene.sh(LOAD[by]);
  if (by === "nft" && !sharesRuleset(scene)) return;
  model.rules = [...rules];
  for (const attachment of model.live) attachment.lostRules ||= !attachments.includes(attachment);
  model.ghosts = [];
  model.addGhosts(attachments.filter((attachment) => !model.live.includes(attachment)));
  model.isLoadedByNft = by === "nft";
  model.hasEmptiedMangle = true;
}

async function stopK3s(scene: Scene) {
  const { model } = scene;
  scene.note("k3s's stop script kills its pods");
  for (const { pod, network } of model.pods()) if (network === "cbr0") await destroyPod(scene, pod);
  await scene.sh(K3S_STOP);
  model.vanished = model.vanished.filter(({ network }) => network !== "cbr0");
  forget(scene, ({ chain, text }) => /KUBE-|CNI-/.test(chain + text));
  model.rules = model.rules.map((rule) => ({ ...rule, ahead: "" }));
}

async function reboot(scene: Scene) {
  const { model, random } = scene;
  scene.note("the node reboots");
  for (const { pod } of model.pods()) await destroyPod(scene, pod);
  await scene.both((twin) => twin.reboot());
  Object.assign(model, { rules: [], ghosts: [], isLoadedByNft: false, hasEmptiedMangle: false, hostListens: false });
  // Some nodes keep their leases in memory. Addresses then start again, and no DEL comes for the pods that had them.
  if (random.oneIn(2)) {
    await scene.sh("rm -rf /var/lib/cni /var/lib/second");
    model.vanished = [];
  }
  if (model.saved) await load(scene);
}

async function deleteBridge(scene: Scene) {
  await scene.sh(`ip link del ${NETWORKS.cbr0.bridge} || true`);
  for (const attachment of scene.model.live) attachment.lostBridge ||= attachment.network === "cbr0";
}

function changeSysctl(scene: Scene) {
  const { random } = scene;
  const link = random.pick(["all", "uplink", "cni0", "default"]);
  const name = random.oneIn(3) ? "bridge/bridge-nf-call-iptables" : `ipv4/conf/${link}/route_localnet`;
  const value = random.below(2);
  scene.model.hasClosedLocalnet ||= value === 0 && /(all|cni0)\/route_localnet/.test(name);
  return scene.sh(`echo ${value} >/proc/sys/net/${name} || true`);
}

async function swapPlugins(scene: Scene) {
  scene.ours.plugins = scene.ours.plugins === "ours" ? "upstream" : "ours";
  scene.note(`${scene.ours.plugins === "ours" ? "our" : "upstream's"} plugins are copied onto our twin`);
}

export const ADMINISTRATOR: Record<string, Act> = {
  "flush a chain": { weight: () => 3, run: flushChain },
  "flush a table": { weight: () => 3, run: flushTable },
  // Upstream can add no pod once nft has loaded its rules, so the administrator soon flushes them.
  "flush nft's ruleset": { weight: ({ model }) => (model.isLoadedByNft ? 12 : 2), run: flushRuleset },
  "save the rules": { weight: ({ model }) => (model.saved ? 2 : 6), run: save },
  "restore the rules": { weight: ({ model }) => (model.saved ? 4 : 0), run: load },
  "run k3s's stop script": { weight: ({ model }) => (model.isLoadedByNft ? 0 : 1), run: stopK3s },
  reboot: { weight: ({ model }) => (model.saved ? 2 : 1), run: reboot },
  "delete cni0": { weight: () => 2, run: deleteBridge },
  "change a sysctl": { weight: () => 4, run: changeSysctl },
  "swap the plugins": { weight: ({ ours }) => (ours.plugins === "ours" ? 2 : 8), run: swapPlugins },
};
