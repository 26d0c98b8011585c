// A real server beside the switch, which a test can kill and start again.
import { once } from "node:events";
import { eventually, type Lan } from "./lan.ts";

export class ServerProcess {
  readonly #lan: Lan;
  readonly #argv: string[];
  readonly #probe: () => unknown;
  #process?: ReturnType<Lan["hub"]["start"]>;

  /** `probe` throws until the server is ready. */
  constructor(lan: Lan, program: string, flags: Record<string, string | number | boolean>, probe: () => unknown) {
    this.#lan = lan;
    this.#argv = [program, ...Object.entries(flags).map(([name, value]) => `--${name}=${value}`)];
    this.#probe = probe;
  }

  async start() {
    let log = "";
    this.#process = this.#lan.hub.start(this.#argv);
    this.#process.stderr.on("data", (text) => (log = (log + text).slice(-4000)));
    await eventually(this.#probe, 240_000).catch((error) => {
      throw new Error(`${this.#argv[0]} did not become ready: ${error.message}\n${log}`);
    });
  }

  async kill() {
    const process = this.#process!;
    if (process.kill("SIGKILL")) await once(process, "exit");
  }
}
