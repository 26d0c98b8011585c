// The C functions that only the daemon calls: mbedTLS, and the parts of libc that a long-lived server needs.
// scriptc's FFI passes bytes as an address and a length, and has neither null nor the address of a function. So each
// call goes through an adapter in LLVM's language, which is generated from the table below.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { CHECKOUT } from "../lib/paths.ts";

/**
 * An argument of the C function, and what the TypeScript declaration has in its place:
 *
 * - `int`, `size`: a number.
 * - `bytes`: bytes, passed as their address and their length.
 * - `address`: bytes, passed as their address alone.
 * - `pointer`: eight bytes that hold the pointer to pass.
 * - `null`, `@function`: nothing, since the value is fixed.
 */
type Argument = "int" | "size" | "bytes" | "address" | "pointer" | "null" | `@${string}`;

/** A function that returns a `pointer` is declared with one more parameter: eight bytes that receive it. */
type Result = "int" | "void" | "pointer";

type Binding = readonly [result: Result, symbol: string, ...args: Argument[]];

const RANDOM = ["@mbedtls_psa_get_random", "null"] as const;

const BINDINGS: Readonly<Record<string, Binding>> = {
  cAccept4: ["int", "accept4", "int", "null", "null", "int"],
  cAddressOf: ["pointer", "memmove", "address", "address", "size"],
  cCopyFromPointer: ["void", "memcpy", "address", "pointer", "size"],
  cGetaddrinfo: ["int", "getaddrinfo", "address", "null", "address", "address"],
  cGetpeername: ["int", "getpeername", "int", "address", "address"],
  cGetppid: ["int", "getppid"],
  cGetrandom: ["int", "getrandom", "bytes", "int"],
  cGetrusage: ["int", "getrusage", "int", "address"],
  cGetsockname: ["int", "getsockname", "int", "address", "address"],
  cGetsockopt: ["int", "getsockopt", "int", "int", "int", "address", "address"],
  cIoctlWith: ["int", "ioctl", "int", "size", "address"],
  cListen: ["int", "listen", "int", "int"],
  cPipe2: ["int", "pipe2", "address", "int"],
  cRead: ["int", "read", "int", "bytes"],
  cRecvmsg: ["int", "recvmsg", "int", "address", "int"],
  cShutdown: ["int", "shutdown", "int", "int"],
  cSignalfd: ["int", "signalfd", "int", "address", "int"],
  cSigprocmask: ["int", "sigprocmask", "int", "address", "null"],
  cWrite: ["int", "write", "int", "bytes"],

  psaCryptoInit: ["int", "psa_crypto_init"],
  tlsStrerror: ["void", "mbedtls_strerror", "int", "bytes"],
  pkInit: ["void", "mbedtls_pk_init", "address"],
  pkFree: ["void", "mbedtls_pk_free", "address"],
  pkParseKey: ["int", "mbedtls_pk_parse_key", "address", "bytes", "null", "size", ...RANDOM],
  x509Init: ["void", "mbedtls_x509_crt_init", "address"],
  x509Free: ["void", "mbedtls_x509_crt_free", "address"],
  x509Parse: ["int", "mbedtls_x509_crt_parse", "address", "bytes"],
  x509VerifyInfo: ["int", "mbedtls_x509_crt_verify_info", "bytes", "address", "int"],
  sslConfigInit: ["void", "mbedtls_ssl_config_init", "address"],
  sslConfigFree: ["void", "mbedtls_ssl_config_free", "address"],
  sslConfigDefaults: ["int", "mbedtls_ssl_config_defaults", "address", "int", "int", "int"],
  sslConfAuthmode: ["void", "mbedtls_ssl_conf_authmode", "address", "int"],
  sslConfRng: ["void", "mbedtls_ssl_conf_rng", "address", ...RANDOM],
  sslConfCaChain: ["void", "mbedtls_ssl_conf_ca_chain", "address", "address", "null"],
  sslConfOwnCert: ["int", "mbedtls_ssl_conf_own_cert", "address", "address", "address"],
  sslInit: ["void", "mbedtls_ssl_init", "address"],
  sslFree: ["void", "mbedtls_ssl_free", "address"],
  sslSetup: ["int", "mbedtls_ssl_setup", "address", "address"],
  sslSetHostname: ["int", "mbedtls_ssl_set_hostname", "address", "address"],
  sslSetBio: ["void", "mbedtls_ssl_set_bio", "address", "address", "@mbedtls_net_send", "@mbedtls_net_recv", "null"],
  sslHandshake: ["int", "mbedtls_ssl_handshake", "address"],
  sslGetVerifyResult: ["int", "mbedtls_ssl_get_verify_result", "address"],
  sslGetPeerCert: ["pointer", "mbedtls_ssl_get_peer_cert", "address"],
  sslRead: ["int", "mbedtls_ssl_read", "address", "bytes"],
  sslWrite: ["int", "mbedtls_ssl_write", "address", "bytes"],
};

const isFixed = (argument: Argument): boolean => argument === "null" || argument.startsWith("@");
const isNumber = (argument: Argument): boolean => argument === "int" || argument === "size";

/** Writes the manifest for `scriptc --ffi`: the plugin's functions and the daemon's, with the library to link. */
export function writeDaemonManifest(path: string, tlsLibrary: string): void {
  const shared = JSON.parse(readFileSync(join(CHECKOUT, "src/sys/libc.ffi.json"), "utf8")) as { functions: object[] };
  const own = Object.entries(BINDINGS).map(([name, [result, , ...args]]) => ({
    name,
    symbol: `adapter_${name}`,
    params: [
      ...args.filter((argument) => !isFixed(argument)).map((argument) => (isNumber(argument) ? "i32" : "bytes")),
      ...(result === "pointer" ? ["bytes"] : []),
    ],
    returns: result === "int" ? "i32" : "void",
  }));
  writeFileSync(path, JSON.stringify({ ...shared, functions: [...shared.functions, ...own], libraries: [tlsLibrary] }));
}

function adapterText(name: string, [result, symbol, ...args]: Binding): string {
  const parameters: string[] = [];
  const body: string[] = [];
  const passed = args.map((argument, position) => {
    if (isFixed(argument)) return `ptr ${argument}`;
    const value = `%a${position}`;
    const parameter = isNumber(argument) ? `i32 ${value}` : `ptr ${value}, i64 ${value}.length`;
    parameters.push(parameter);
    if (argument === "int" || argument === "bytes") return parameter;
    if (argument === "address") return `ptr ${value}`;
    body.push(`${value}.c = ${argument === "size" ? `zext i32 ${value} to i64` : `load ptr, ptr ${value}, align 1`}`);
    return `${argument === "size" ? "i64" : "ptr"} ${value}.c`;
  });
  const call = `@${symbol}(${passed.join(", ")})`;
  if (result === "void") body.push(`call void ${call}`, "ret void");
  if (result === "int") body.push(`%result = call i32 ${call}`, "ret i32 %result");
  if (result === "pointer") {
    parameters.push("ptr %out, i64 %out.length");
    body.push(`%result = call ptr ${call}`, "store ptr %result, ptr %out, align 1", "ret void");
  }
  const head = `define internal ${result === "int" ? "i32" : "void"} @adapter_${name}(${parameters.join(", ")})`;
  return `${head} {\n  ${body.join("\n  ")}\n}`;
}

/** Replaces each adapter's declaration in a module by its definition. A module that has none comes back unchanged. */
export function defineAdapters(module: string): string {
  const needed = new Set<string>();
  const defined = module.replace(/^declare \w+ @adapter_(\w+)\(.*$/gm, (declaration, name: string) => {
    const binding = BINDINGS[name];
    if (binding === undefined) return declaration;
    const [, symbol, ...args] = binding;
    for (const used of [`@${symbol}`, ...args.filter((argument) => argument.startsWith("@"))]) needed.add(used);
    return adapterText(name, binding);
  });
  // A call carries its own type, so a declaration only has to bring the name.
  const missing = [...needed].filter((used) => !new RegExp(`^declare .*${used}\\(`, "m").test(module));
  return defined + missing.map((used) => `\ndeclare void ${used}()\n`).join("");
}
