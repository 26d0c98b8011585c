// Which network last handed out addresses from a subnet. An index knows only its own directory, so a network that is
// renamed, and later renamed back, would not know of the pods that were added in between.
import { OWN_DIRECTORY } from "../../cni/attachment.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { SystemError } from "../../sys/errno.ts";
import { overwrite, readTextIfPresent } from "../../sys/files.ts";
import type { LeaseFiles } from "./lease-files.ts";

const FORMAT = "flannelette subnet 1";

export class SubnetClaim {
  readonly #path: string;
  readonly #text: string;

  constructor(files: LeaseFiles, subnet: Prefix) {
    this.#path = `${files.dataDir}/${OWN_DIRECTORY}/.subnets/${subnet.address.text}_${subnet.length}`;
    this.#text = `${FORMAT} ${files.network}\n`;
  }

  isOurs(): boolean {
    try {
      return readTextIfPresent(this.#path, 1024) === this.#text;
    } catch (error) {
      if (error instanceof SystemError) return false;
      throw error;
    }
  }

  take(): void {
    overwrite(this.#path, this.#text);
  }

  /** Leaves it to no network, so that the next one to use the subnet looks at the kernel, whichever it is. */
  revoke(): void {
    overwrite(this.#path, "");
  }
}
