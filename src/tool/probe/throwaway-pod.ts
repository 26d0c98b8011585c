// Adds and deletes the pod from which a probe sends, through the node's own plugins, as a runtime would. Only this
// process holds the pod's namespace, so after a kill the kernel removes the veth, and the lease is proven dead.
import { randomBytes } from "node:crypto";
import { routeSocketIn } from "../../attachments/veths/pod-namespace.ts";
import { type Attachment, distinctAttachments } from "../../cni/attachment.ts";
import { asNetConf, type Call } from "../../cni/call.ts";
import type { Field } from "../../cni/config-field.ts";
import { parsePluginResult, runPlugin } from "../../cni/delegate.ts";
import { emptyResult, type IpConfig, type Result } from "../../cni/result.ts";
import { runAll, withContext } from "../../cni/steps.ts";
import { parseObjectIfWhole } from "../../json/parse.ts";
import type { Json } from "../../json/value.ts";
import { requireLink } from "../../netlink/route/link.ts";
import { asError } from "../../sys/errno.ts";
import { realPath } from "../../sys/files.ts";
import { deferInterruptions } from "../../sys/interruption.ts";
import { createNamespace, type Namespace } from "../../sys/namespace.ts";
import { typeOf } from "../../node/spec/conf-dir.ts";
import type { Directories } from "../../node/spec/directories.ts";
import { reportLeases } from "../../node/spec/leases.ts";
import { type Network, pluginConf } from "../../node/spec/network.ts";
import { reasonOf } from "../../node/wording.ts";

const ID_PREFIX = "flannelette-probe-";
const INTERFACE = "eth0";

export function isProbePod(owner: Attachment): boolean {
  return owner.containerId.startsWith(ID_PREFIX);
}

/** Runs the plugins of a network's config for one container. */
class PluginChain {
  readonly #network: Network;
  readonly #directories: Directories;
  readonly #owner: Attachment;
  readonly #netns: string;
  #prevResult: Json | undefined = undefined;

  constructor(network: Network, directories: Directories, owner: Attachment, netns: string) {
    this.#network = network;
    this.#directories = directories;
    this.#owner = owner;
    this.#netns = netns;
  }

  #callFor(verb: string, entry: Field): Call {
    const conf = asNetConf(pluginConf(this.#network.file, entry).root.value.with("prevResult", this.#prevResult));
    return { verb, conf, attachment: this.#owner, netns: this.#netns, args: "", pluginPath: this.#directories.bins };
  }

  add(): Result {
    let result = emptyResult(this.#network.conf.version);
    for (const entry of this.#network.file.entries()) {
      const call = this.#callFor("ADD", entry);
      const output = runPlugin(typeOf(entry), "ADD", call);
      result = parsePluginResult(typeOf(entry), output, call);
      this.#prevResult = parseObjectIfWhole(Buffer.from(output));
    }
    return result;
  }

  /** Runs DEL in reverse order. It goes on past a plugin that fails, since there will be no retry. */
  del(): void {
    const steps: (() => void)[] = [];
    for (const entry of this.#network.file.entries()) {
      steps.unshift(() => void runPlugin(typeOf(entry), "DEL", this.#callFor("DEL", entry)));
    }
    runAll(steps);
  }
}

export interface ThrowawayPod {
  readonly namespace: Namespace;
  readonly ips: readonly IpConfig[];
  readonly mtu: number;
}

function addPod(chain: PluginChain, namespace: Namespace): ThrowawayPod {
  const { ips } = withContext("could not add a pod", () => chain.add());
  if (ips.length === 0) throw new Error("the config gives pods no address, so there is nothing to send from");
  using socket = routeSocketIn(namespace);
  return { namespace, ips, mtu: requireLink(socket, INTERFACE).mtu };
}

/** Deletes the pods that killed probes have left behind. */
export function deleteKilledProbes(network: Network, directories: Directories): void {
  const dead = reportLeases(network).filter((entry) => entry.state === "dead" && isProbePod(entry.lease.owner));
  for (const owner of distinctAttachments(dead.map((entry) => entry.lease.owner))) {
    new PluginChain(network, directories, owner, "").del();
  }
}

/** Runs `work` with a new pod, and deletes the pod however `work` ends. Ctrl-C ends `work` with an error. */
export function withThrowawayPod(network: Network, directories: Directories, work: (pod: ThrowawayPod) => void): void {
  deferInterruptions();
  using namespace = createNamespace();
  const containerId = `${ID_PREFIX}${randomBytes(8).toString("hex")}`;
  const owner: Attachment = { network: network.conf.name, containerId, ifName: INTERFACE };
  const chain = new PluginChain(network, directories, owner, `${realPath("/proc/self")}/fd/${namespace.file.fd}`);
  let failure: Error | undefined;
  try {
    work(addPod(chain, namespace));
  } catch (error) {
    failure = asError(error);
  }
  try {
    chain.del();
  } catch (error) {
    failure ??= new Error(`could not delete the probe's pod: ${reasonOf(error)}`);
  }
  if (failure !== undefined) throw failure;
}
