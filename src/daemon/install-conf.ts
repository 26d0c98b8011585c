// What the daemon's file does when it is run as `install-conf`: the copy of the CNI config in flannel's init container.
import { printable } from "../cni/messages.ts";
import { writeStderr } from "../sys/process.ts";
import { replaceWithCopy } from "../sys/replace-file.ts";

/** Returns the exit status. A runtime that watches the directory never sees half a config. */
export function runInstallConf(args: readonly string[]): number {
  if (args.length !== 2) {
    writeStderr("usage: install-conf <src> <dest>\n");
    return 1;
  }
  const source = args[0] ?? "";
  try {
    process.umask(0);
    replaceWithCopy(args[1] ?? "", source);
    return 0;
  } catch (error) {
    if (!(error instanceof Error)) throw error;
    writeStderr(`${printable(`error installing ${JSON.stringify(source)}: ${error.message}`)}\n`);
    return 1;
  }
}
