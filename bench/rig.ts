// A throwaway node with one contender in it, and its state on disk.
import { TOOLS_PATH } from "../scripts/lib/paths.ts";
import type { Pod, ThrowawayNode } from "../testbed/throwaway-node.ts";
import { configOf, type Contender, type Network, type Side } from "./contender.ts";
import type { Batch, Call, Driver, Sample } from "./driver.ts";

export const STATE = "/var/lib/cni";

type Sandbox = Pick<Pod, "name" | "id" | "netns">;

interface AddResult {
  readonly interfaces: readonly { readonly name: string }[];
  readonly ips: readonly { readonly address: string }[];
}

export class Rig {
  readonly node: ThrowawayNode;
  readonly contender: Contender;
  readonly config: { readonly type: string };
  readonly #driver: Driver;
  readonly #results = new Map<Pod, AddResult>();

  constructor(node: ThrowawayNode, contender: Contender, network: Network, driver: Driver) {
    this.node = node;
    this.contender = contender;
    this.config = configOf(contender, network);
    this.#driver = driver;
  }

  get side(): Side {
    return this.contender.side;
  }

  get env(): Record<string, string> {
    return { PATH: TOOLS_PATH, CNI_PATH: this.contender.directory, CNI_IFNAME: "eth0" };
  }

  /** With the arguments that containerd passes. */
  call(verb: string, { name, id, netns }: Sandbox, config: object = this.config, plugin = this.config.type): Call {
    const args = `IgnoreUnknown=1;K8S_POD_NAMESPACE=default;K8S_POD_NAME=${name};K8S_POD_INFRA_CONTAINER_ID=${id}`;
    return {
      argv: [`${this.contender.directory}/${plugin}`],
      env: { ...this.env, CNI_COMMAND: verb, CNI_CONTAINERID: id, CNI_NETNS: netns, CNI_ARGS: args },
      input: JSON.stringify(config),
    };
  }

  run(calls: readonly Call[], batch?: Batch): Promise<Sample[]> {
    return this.#driver.run(this.node, calls, batch);
  }

  async add(pods: readonly Pod[], batch?: Batch): Promise<Sample[]> {
    const calls = pods.map((pod) => this.call("ADD", pod));
    const samples = await this.run(calls, batch);
    pods.forEach((pod, position) => this.#results.set(pod, JSON.parse(samples[position]?.output ?? "") as AddResult));
    const addresses = new Set([...this.#results.keys()].map((pod) => this.addressOf(pod)));
    if (addresses.size < this.#results.size) throw new Error(`${this.contender.version} gave an address twice`);
    return samples;
  }

  async del(pods: readonly Pod[], batch?: Batch): Promise<Sample[]> {
    const calls = pods.map((pod) => ({
      ...this.call("DEL", pod),
      link: this.#results.get(pod)?.interfaces[1]?.name ?? "",
    }));
    const samples = await this.run(calls, batch);
    for (const pod of pods) this.#results.delete(pod);
    return samples;
  }

  addressOf(pod: Pod): string {
    const address = this.#results.get(pod)?.ips[0]?.address.split("/")[0];
    if (address === undefined) throw new Error(`${pod.name} has no address`);
    return address;
  }
}
