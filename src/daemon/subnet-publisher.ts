// Keeps subnet.env as it should be, and tries again while it cannot be written.
import { upstreamsPodMtu } from "../overlay/backends/vxlan.ts";
import { listPrefixes, type NetworkConfig } from "../overlay/network.ts";
import type { Prefix } from "../ip/prefix.ts";
import type { EventLoop } from "../sys/event-loop.ts";
import { logInfo, Obstacle } from "./log.ts";
import type { Options } from "./options.ts";
import { Retry } from "./retry.ts";
import { ensureSubnetFile, readPreviousSubnets, subnetFileText } from "./subnet-file.ts";

export class SubnetPublisher {
  readonly #options: Options;
  readonly #retry: Retry;
  readonly #obstacle = new Obstacle("subnet.env can be written again");
  /** What the file is known to hold, or empty. */
  #text = "";

  /** `onRetry` should call `publish` again. */
  constructor(loop: EventLoop, options: Options, onRetry: () => void) {
    this.#options = options;
    this.#retry = new Retry(loop, options.timing.longestPauseMs, onRetry);
  }

  isPublished(): boolean {
    return this.#text !== "";
  }

  /** Makes the next `publish` read the file, and so notice if it has been deleted or edited. */
  distrust(): void {
    this.#text = "";
  }

  /** Returns what the file held before, if it had to be written: its subnets, or "" for none. */
  publish(config: NetworkConfig, subnets: readonly Prefix[], mtu: number): string | undefined {
    const { subnetFile, firewall } = this.#options;
    const textWith = (podMtu: number): string => subnetFileText(config, subnets, podMtu, firewall.masquerades);
    const text = textWith(mtu);
    if (text === this.#text) return undefined;
    this.#text = "";
    try {
      const previous = listPrefixes(readPreviousSubnets(subnetFile));
      // A bridge drops large packets between pods of different MTUs, so upstream's MTU stays for as long as its file.
      const isWritten = ensureSubnetFile(subnetFile, text, textWith(upstreamsPodMtu(config, mtu)));
      if (isWritten) logInfo(`wrote ${subnetFile}: ${listPrefixes(subnets)}, MTU ${mtu}`);
      this.#text = text;
      this.#obstacle.clear();
      return isWritten ? previous : undefined;
    } catch (error) {
      if (!(error instanceof Error)) throw error;
      this.#obstacle.report(`cannot write ${subnetFile} (${error.message}); make its directory writable`);
      this.#retry.schedule(0);
      return undefined;
    }
  }
}
