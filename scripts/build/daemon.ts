// Builds flanneld: the plugin's compiler and guards, with mbedTLS linked in and an engine for the `yaml` package.
import { statSync } from "node:fs";
import { writeDaemonManifest } from "./daemon-ffi.ts";
import { crossCompiledMbedtls, nativeMbedtls } from "./mbedtls.ts";
import { compile } from "./scriptc.ts";

export const DAEMON = "bin/flanneld.ts";

const SIZE_LIMIT = 8_000_000;

/** The only code that may run in the embedded engine. It runs in a process of its own. */
const ENGINE_USERS = ["src/cluster/yaml-to-json.ts"];

interface Variant {
  readonly sanitize?: boolean;
  readonly symbols?: boolean;
  readonly env?: NodeJS.ProcessEnv;
}

export async function compileDaemon(output: string, variant: Variant = {}): Promise<void> {
  const { env = process.env } = variant;
  const target = env["SCRIPTC_TARGET"];
  const manifest = `${output}.ffi.json`;
  writeDaemonManifest(manifest, target === undefined ? nativeMbedtls() : await crossCompiledMbedtls(target, env));
  await compile({ ...variant, entry: DAEMON, output, manifest, dynamic: true, engineOnlyIn: ENGINE_USERS });
  const { size } = statSync(output);
  if (variant.sanitize || variant.symbols || size <= SIZE_LIMIT) return;
  throw new Error(`the daemon has ${size} bytes, over the limit of ${SIZE_LIMIT}`);
}
