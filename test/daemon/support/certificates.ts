// Certificates for the servers and clients of a test, made by openssl.
import { execFileSync } from "node:child_process";
import { generateKeyPairSync } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { toolPath } from "../../../scripts/tools/paths.ts";
import { scratchDirectory } from "../../unit/support/scratch.ts";
import { SERVER, SERVER_V6 } from "./lan.ts";

export interface KeyPair {
  cert: string;
  key: string;
}

interface Wishes {
  subject?: string;
  /** Default: the switch's addresses and the name api.test. Empty leaves the extension out. */
  names?: string;
  /** A negative number makes a certificate that has expired. */
  days?: number;
  keyType?: "ec" | "rsa";
}

function issue(signer: KeyPair | undefined, extensions: string, wishes: Wishes): KeyPair {
  const { subject = "/O=test", days = 2, keyType = "ec" } = wishes;
  const { privateKey } = generateKeyPairSync(keyType as "rsa", { modulusLength: 2048, namedCurve: "P-256" } as any);
  const key = privateKey.export({ type: keyType === "rsa" ? "pkcs1" : "sec1", format: "pem" }) as string;
  using scratch = scratchDirectory();
  const files = { key, extensions, "ca.crt": signer?.cert ?? "", "ca.key": signer?.key ?? "" };
  for (const [name, text] of Object.entries(files)) writeFileSync(join(scratch.path, name), text);
  const openssl = (args: string[], input = "") =>
    execFileSync(toolPath("openssl"), args, { cwd: scratch.path, input, encoding: "utf8", stdio: "pipe" });
  const request = openssl(["req", "-new", "-config", "/dev/null", "-key", "key", "-subj", subject]);
  const signing = signer ? ["-CA", "ca.crt", "-CAkey", "ca.key", "-CAcreateserial"] : ["-signkey", "key"];
  return { key, cert: openssl(["x509", "-req", "-days", `${days}`, "-extfile", "extensions", ...signing], request) };
}

export class Authority {
  readonly #own = issue(undefined, "basicConstraints=critical,CA:true\nkeyUsage=keyCertSign", {
    subject: "/CN=test-ca",
  });

  get cert() {
    return this.#own.cert;
  }

  /** A certificate that serves both as a server's and as a client's. */
  issue(wishes: Wishes = {}) {
    const { names = `IP:${SERVER},IP:${SERVER_V6},IP:127.0.0.1,DNS:api.test` } = wishes;
    const extensions = `extendedKeyUsage=serverAuth,clientAuth\n${names && `subjectAltName=${names}`}`;
    return issue(this.#own, extensions, wishes);
  }
}
