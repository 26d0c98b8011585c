// A claim names the network that last handed out addresses from a subnet. It is the line "flannelette subnet 1
// <network>" in <dataDir>/.flannelette/.subnets/<address>_<length>; any other content names none. An index knows only
// its own directory, so a network that is renamed and renamed back would miss the pods added in between.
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

  /** Empties the claim, so that whichever network uses the subnet next asks the kernel. */
  revoke(): void {
    overwrite(this.#path, "");
  }
}
