// Finds a network namespace by its netns id. The kernel cannot open one by id, so mounts and processes are searched.
import { parseDecimal } from "../../ip/digits.ts";
import { namespaceId } from "../../netlink/route/link.ts";
import type { Netlink } from "../../netlink/socket.ts";
import { EACCES, EINVAL, ENOENT, ENOTDIR, EPERM, errnoOf, ESRCH } from "../../sys/errno.ts";
import { listDirectory } from "../../sys/files.ts";
import { openNamespace } from "../../sys/namespace.ts";
import { routeSocketIn } from "./pod-namespace.ts";

function namespacePaths(): string[] {
  const mounted = ["/run/netns", "/var/run/netns"].flatMap((directory) =>
    listDirectory(directory).map((name) => `${directory}/${name}`),
  );
  const processes = listDirectory("/proc").filter((name) => parseDecimal(name) >= 0);
  return [...mounted, ...processes.map((pid) => `/proc/${pid}/ns/net`)];
}

export function meansOutOfReach(errno: number): boolean {
  return [ENOENT, ENOTDIR, ESRCH, EINVAL, EACCES, EPERM].includes(errno);
}

/** Whether entering a namespace failed because it has ended or is forbidden. Any other failure is temporary. */
export function isOutOfReach(error: unknown): boolean {
  return meansOutOfReach(errnoOf(error));
}

export class NamespaceFinder {
  readonly #host: Netlink;
  readonly #pathsById = new Map<number, string>();
  #paths: string[] | undefined;
  #searched = 0;

  constructor(host: Netlink) {
    this.#host = host;
  }

  /** Resumes the search. Runtimes mount their pods' namespaces, so it rarely reaches /proc. */
  #pathOf(id: number): string | undefined {
    const paths = this.#paths ?? namespacePaths();
    this.#paths = paths;
    while (!this.#pathsById.has(id) && this.#searched < paths.length) {
      const path = paths[this.#searched] ?? "";
      this.#searched++;
      try {
        using namespace = openNamespace(path);
        const found = namespaceId(this.#host, namespace.file.fd);
        if (!this.#pathsById.has(found)) this.#pathsById.set(found, path);
      } catch (error) {
        if (!isOutOfReach(error)) throw error;
      }
    }
    return this.#pathsById.get(id);
  }

  /** Opens a socket in the namespace, if that can be found and entered. */
  routeSocketIn(id: number): Netlink | undefined {
    const path = this.#pathOf(id);
    if (path === undefined) return undefined;
    try {
      using namespace = openNamespace(path);
      return routeSocketIn(namespace);
    } catch (error) {
      if (!isOutOfReach(error)) throw error;
      return undefined;
    }
  }
}
