// A throwaway node with one contender in it, and its state on disk.
import type { Pod, ThrowawayNode } from "../testbed/throwaway-node.ts";
import { configOf, type Contender, type Network, type Side } from "./contender.ts";
import type { Batch, Call, Driver, Sample } from "./driver.ts";

export const STATE = "/var/lib/cni";

export type Sandbox = Pick<Pod, "name" | "id" | "netns">;

export interface AddResult {
  readonly interfaces: readonly { readonly name: string; readonly sandbox?: string }[];
  readonly ips: readonly { readonly address: string }[];
}

export class Rig {
  readonly node: ThrowawayNode;
  readonly contender: Contender;
  readonly config: { readonly type: string };
  readonly env: Readonly<Record<string, string>>;
  readonly #driver: Driver;
  readonly #results = new Map<Pod, AddResult>();

  constructor(
    node: ThrowawayNode,
    contender: Contender,
    network: Network,
    driver: Driver,
    env: Record<string, string>,
  ) {
    this.node = node;
    this.contender = contender;
    this.config = configOf(contender, network);
    this.env = { ...env, CNI_PATH: contender.directory, CNI_IFNAME: "eth0" };
    this.#driver = driver;
  }

  get side(): Side {
    return this.contender.side;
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

  /** Keeps what a pod's ADD printed. */
  noteResult(pod: Pod, sample: Sample | undefined): void {
    this.#results.set(pod, JSON.parse(sample?.output ?? "") as AddResult);
    const addresses = new Set([...this.#results.keys()].map((each) => this.addressOf(each)));
    if (addresses.size < this.#results.size) throw new Error(`${this.contender.version} gave an address twice`);
  }

  takeResult(pod: Pod): AddResult {
    const result = this.#results.get(pod);
    if (result === undefined) throw new Error(`${pod.name} has not been added`);
    this.#results.delete(pod);
    return result;
  }

  async add(pods: readonly Pod[], batch?: Batch): Promise<Sample[]> {
    const calls = pods.map((pod) => this.call("ADD", pod));
    const samples = await this.run(calls, batch);
    pods.forEach((pod, position) => this.noteResult(pod, samples[position]));
    return samples;
  }

  del(pods: readonly Pod[], batch?: Batch): Promise<Sample[]> {
    const calls = pods.map((pod) => ({
      ...this.call("DEL", pod),
      link: this.takeResult(pod).interfaces[1]?.name ?? "",
    }));
    return this.run(calls, batch);
  }

  addressOf(pod: Pod): string {
    // A chain that begins with loopback may list that plugin's addresses first.
    const addresses = this.#results.get(pod)?.ips.map((ip) => ip.address.split("/")[0]);
    const address = addresses?.find((each) => each !== "127.0.0.1" && each !== "::1");
    if (address === undefined) throw new Error(`${pod.name} has no address`);
    return address;
  }
}
